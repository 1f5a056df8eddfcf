"""The lower bound: a consumer with the worker's Kafka settings that only reads each value."""

import sys

from firstlight_broker.kafka.alert_consumer import DEFAULT_OPTIONS
from firstlight_broker.kafka.client_options import parse_options
from firstlight_broker.kafka.clients import connect_consumer

if __name__ == "__main__":
    brokers, topic, group, *options = sys.argv[1:]
    overrides = parse_options(options) | {"enable.auto.offset.store": "true"}
    consumer = connect_consumer(brokers, group, DEFAULT_OPTIONS | overrides)
    consumer.subscribe([topic])
    while True:
        for message in consumer.consume(50, 0.1):
            message.value()
