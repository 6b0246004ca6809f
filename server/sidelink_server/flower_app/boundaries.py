"""Where one round of a user's ServerApp ends and the next begins, told from its messages."""

import re
from dataclasses import dataclass

from flwr.app import Message

from sidelink_server.flower_app.exchange import category
from sidelink_server.flower_app.metrics import TRAIN


@dataclass
class Boundary:
    """What is known of the open round."""

    label: int | None = None  # the app's own number for it
    opened_by: str = ""  # the type of the first message that bore the label
    trained: bool = False

    def is_crossed_by(self, message: Message, number: int) -> bool:
        """`number` is the open round's, by our count."""
        label = _label(message)
        if category(message.metadata.message_type) != TRAIN:
            return label is not None and label > (number if self.label is None else self.label)
        a_further_stage = not self.trained or _numbered(message.metadata.group_id) is not None
        return not (number and label is not None and label == self.label and a_further_stage)

    def counts_from_zero(self, message: Message) -> bool:
        """Whether what seemed to be round 0 was the first of a loop, since the same kind of message follows it."""
        return self.label == 0 and self.opened_by == message.metadata.message_type

    def note(self, message: Message) -> None:
        if self.label is None:
            self.label, self.opened_by = _label(message), message.metadata.message_type
        self.trained |= category(message.metadata.message_type) == TRAIN


def _label(message: Message) -> int | None:
    stated = [str(record.get("server-round")) for record in message.content.config_records.values()]
    return next((n for text in (message.metadata.group_id, *stated) if (n := _numbered(text)) is not None), None)


def _numbered(text: str) -> int | None:
    """As in "3" or "round-3"."""
    return int(match[1]) if (match := re.fullmatch(r"\D*(\d{1,18})", text)) else None
