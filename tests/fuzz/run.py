"""Fuzzes each target in turn with atheris: `python tests/fuzz/run.py [TARGET ...] [--seconds N]`.

An input that raises, takes 10 s or needs 2 GB stops the run, and is kept in build/fuzz with the corpus.
"""

import argparse
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent.parent
KEPT = TESTS.parent / "build" / "fuzz"
NAMES = ("expression", "entities", "message")
WORDS = (
    *("1e308", "1E999999999", "-1", "9223372036854775807", "18446744073709551616", "null", "true", "[]", "{}"),
    *(r"\\ud800", r"\\u0000", r"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01", "9999-12-31T23:59:59-23:59", "0001-01-01"),
)


def fuzz(name, seconds):
    import atheris

    sys.path.insert(0, str(TESTS))
    with atheris.instrument_imports(include=["sagastream"]):
        from fuzz.targets import TARGETS
    target, seeds = TARGETS[name]
    corpus = KEPT / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    (words := KEPT / "words").write_text("".join(f'"{word}"\n' for word in WORDS))
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048", "-max_len=1024"]
    reporting = [f"-artifact_prefix={corpus}-", "-print_final_stats=1", "-verbosity=0"]
    atheris.Setup([sys.argv[0], str(corpus), f"-dict={words}", *limits, *reporting], target)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--seconds", type=int, default=180, help="for each target")
    options = parser.parse_args()
    if len(options.targets) == 1:
        fuzz(options.targets[0], options.seconds)
    # libFuzzer ends its process, so each target gets one.
    for each in options.targets:
        print(f"Fuzzing: {each}", flush=True)
        subprocess.run([sys.executable, __file__, each, f"--seconds={options.seconds}"], check=True)
