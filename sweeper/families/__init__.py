"""The families of router that a sweep compares, the simplest first."""

from sweeper.families.confidence import Confidence
from sweeper.families.correctness import Correctness
from sweeper.families.family import Family
from sweeper.families.mix import Alone, Mix
from sweeper.families.two_stage import TwoStage

FAMILIES: tuple[Family, ...] = (Alone(), Mix(), Confidence(), Correctness(), TwoStage())
