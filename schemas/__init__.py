"""Messages, codecs, settings and errors: what every other layer agrees on."""
