"""Client properties that can't work are refused before anything connects."""

import pytest
from support.kafka import kafka_log

from sagastream.schemas.errors import UsageError


@pytest.mark.parametrize("mechanism", [{}, {"MECHANISM": "GSSAPI"}, {"MECHANISMS": "GSSAPI"}])
def test_kerberos_is_refused_with_what_to_use_instead(kafka, tmp_path, monkeypatch, mechanism):
    monkeypatch.setenv("SAGASTREAM_KAFKA_SECURITY_PROTOCOL", "SASL_PLAINTEXT")
    for name, value in mechanism.items():
        monkeypatch.setenv(f"SAGASTREAM_KAFKA_SASL_{name}", value)
    with pytest.raises(UsageError, match=r"SAGASTREAM_KAFKA_SASL_MECHANISM .* no Kerberos.*SCRAM.*from source"):
        kafka_log(kafka, "shop", tmp_path)
