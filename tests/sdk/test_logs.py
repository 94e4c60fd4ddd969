from sagastream.logs import redact


def test_a_token_read_from_a_file_is_hidden_as_the_gateway_takes_it(monkeypatch):
    monkeypatch.setenv("SAGASTREAM_TOKEN", "s3cret-token\n")
    assert redact("sent Bearer s3cret-token twice") == "sent Bearer *** twice"
