# Settings of every pod. Secrets go in a Secret named `shop`; docs/deploying.md has the command.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  SAGASTREAM_URL: kafka://kafka:9092
