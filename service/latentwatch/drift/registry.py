"""Lists the detectors. They read each batch in this order, so a later one sees what an earlier one has claimed."""

from latentwatch.drift.answers import AnswersDetector
from latentwatch.drift.attack import AttackDetector
from latentwatch.drift.deep import DeepDetector
from latentwatch.drift.detector import Detector
from latentwatch.drift.flood import FloodDetector
from latentwatch.drift.model import ModelDetector
from latentwatch.drift.names import NameDetector
from latentwatch.drift.newcomers import NewcomerDetector
from latentwatch.drift.pods import PodDetector
from latentwatch.drift.profile import ProfileDetector
from latentwatch.drift.traffic.detector import TrafficDetector
from latentwatch.incidents.incident import Kind
from latentwatch.settings import DriftSettings

DETECTORS: list[type[Detector]] = [
    AttackDetector,
    TrafficDetector,
    NewcomerDetector,
    NameDetector,
    AnswersDetector,
    FloodDetector,
    ProfileDetector,
    PodDetector,
    DeepDetector,
    ModelDetector,
]


def kinds_off(settings: DriftSettings) -> set[Kind]:
    return {*map(Kind, settings.without), *[Kind.MIX] * (Kind.TRAFFIC in settings.without)}


def registered_kinds() -> list[Kind]:
    return list(dict.fromkeys(kind for detector in DETECTORS for kind in detector.kinds))
