from sagastream.schemas.settings import Settings
from sagastream.topics.kafka.log import KafkaLog
from sagastream.topics.log import Layout


def kafka_log(address, app, state, **settings):
    settings = Settings(**{"url": f"kafka://{address}", "partitions": 2, "state": str(state), **settings})
    return KafkaLog(Layout(app, settings, ["default"]))
