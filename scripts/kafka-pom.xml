<?xml version="1.0" encoding="UTF-8"?>
<!-- Lists the jars that kafka.py runs. Maven only downloads them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>sagastream</groupId>
  <artifactId>development-broker</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <properties>
    <kafka>4.4.0</kafka>
  </properties>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>${kafka}</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>${kafka}</version></dependency>
    <!-- Without a logging backend, a broker that can't start says nothing. -->
    <dependency><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId><version>2.25.5</version></dependency>
  </dependencies>
</project>
