"""Rebuild the bundled telephone prompts data set from Debian's packages.

Needs ``apt-get``, ``dpkg`` and the ``phones`` extra::

    python scripts/make_prompts_dataset.py
"""

import re
import subprocess
import tempfile
from pathlib import Path

import soundfile

from sklearn_phonotactic import PhoneRecognizer
from sklearn_phonotactic._utils.atomic import open_atomic

LANGUAGES = ("en", "es", "fr", "it", "ru")
PACKAGE_VERSION = "1.6.1-1"
NON_SPEECH_PATTERN = re.compile(
    r"silence/.*|beep(err)?|.*-2tone|confbridge-(join|leave)|tt-monkeys"
)
OUTPUT_PATH = (
    Path(__file__).parents[1] / "sklearn_phonotactic/datasets/data/prompts.tsv"
)


def download_recordings(language, directory):
    """Download one language's package and return the directory of its recordings."""
    package = f"asterisk-core-sounds-{language}-wav={PACKAGE_VERSION}"
    subprocess.run(["apt-get", "download", package], cwd=directory, check=True)
    subprocess.run(["dpkg", "-x", next(directory.glob("*.deb")), directory], check=True)
    return next((directory / "usr/share/asterisk/sounds").iterdir())


def iter_prompts(language, directory):
    """Yield the name, duration in seconds and path of each speech prompt."""
    audio_directory = download_recordings(language, directory)
    for path in sorted(audio_directory.rglob("*.wav")):
        prompt = path.relative_to(audio_directory).with_suffix("").as_posix()
        seconds = soundfile.info(path).duration
        if seconds and not NON_SPEECH_PATTERN.fullmatch(prompt):
            yield prompt, seconds, path


if __name__ == "__main__":
    lines = ["language\tprompt\tseconds\tphones\n"]
    for language in LANGUAGES:
        with tempfile.TemporaryDirectory() as directory:
            prompts = list(iter_prompts(language, Path(directory)))
            transcripts = PhoneRecognizer().transform(path for *_, path in prompts)
        for (prompt, seconds, _), phones in zip(prompts, transcripts, strict=True):
            lines.append(f"{language}\t{prompt}\t{seconds:.2f}\t{phones}\n")
    with open_atomic(OUTPUT_PATH) as file:
        file.write("".join(lines).encode())
