"""What a device adds to the reply of a user's ClientApp, and the server takes out again."""

from flwr.app import ConfigRecord, RecordDict
from pydantic import NonNegativeFloat, NonNegativeInt

from sidelink_shared.transport.orders import Body

LOAD = "query.sidelink_load"  # asks a device to import the ClientApp, and do nothing else
_KEY = "sidelink.timing"


class Timing(Body):
    cpu_s: NonNegativeFloat = 0.0
    bytes: NonNegativeInt = 0  # of the app's own reply, encoded
    error: tuple[int, str] | None = None  # the code and the reason, if the app answered with an error

    def around(self, content: RecordDict) -> RecordDict:
        """A copy, since the app may still hold its own."""
        return RecordDict({**content, _KEY: ConfigRecord({"json": self.model_dump_json()})})

    @classmethod
    def take_from(cls, content: RecordDict) -> "Timing":
        return cls.model_validate_json(str(content.pop(_KEY)["json"]))
