"""The codecs, by the name that `compression.method` gives."""

from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.learning.codecs.base import Codec
from sidelink_shared.learning.codecs.quantise import Quantise
from sidelink_shared.learning.codecs.top_k import TopK

CODECS = {"quantise": Quantise, "top-k": TopK}


def build_codec(scenario: Scenario) -> Codec | None:
    name = scenario.compression.method
    return None if name == "off" else plugins.build("compression.method", name, CODECS, Codec, scenario)  # type: ignore[type-abstract]
