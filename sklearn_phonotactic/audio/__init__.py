"""Front ends that turn recordings into features, tokens or phones."""

lazy from ._ctc_recognizer import CTCRecognizer
lazy from ._gmm_tokenizer import GMMTokenizer
lazy from ._kmeans_tokenizer import KMeansTokenizer
lazy from ._mfcc import MFCCExtractor
lazy from ._phone_recognizer import PhoneRecognizer
lazy from ._speech_encoder import SpeechEncoder

__all__ = [
    "CTCRecognizer",
    "GMMTokenizer",
    "KMeansTokenizer",
    "MFCCExtractor",
    "PhoneRecognizer",
    "SpeechEncoder",
]
