"""A user's ClientApp, with the CPU time and the size of each reply measured."""

import resource
import threading
import time
import traceback

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from sidelink_shared.config.flower_project import Project
from sidelink_shared.errors import InputError, explain
from sidelink_shared.transport import flower, flower_records, orders
from sidelink_shared.transport.timing import LOAD, Timing


class TimedApp:
    """The devices of one process take turns, so that the process's CPU time is one device's."""

    def __init__(self, project: Project, seed: int, first_node_id: int) -> None:
        self._project, self._seed, self._first_node_id = project, seed, first_node_id
        self._app: ClientApp | None = None
        self._turn = threading.Lock()

    def __call__(self, message: Message, context: Context) -> Message:
        with self._turn:
            try:
                self._app = self._app or self._project.load("clientapp", ClientApp, self._seed, self._first_node_id)
            except InputError as error:
                traceback.print_exc()
                return Message(Error(orders.Failure.BAD_INPUT, str(error)), reply_to=message)
            if message.metadata.message_type == LOAD:
                return Message(RecordDict(), reply_to=message)
            began_s = _cpu_s()
            reply = _answer(self._app, message, context)
            cpu_s = _cpu_s() - began_s
            content = reply.content if reply.has_content() else RecordDict()
            failure = (reply.error.code, reply.error.reason or "") if reply.has_error() else None
            timing = Timing(cpu_s=cpu_s, bytes=len(flower_records.encode(content)), error=failure)
            return Message(timing.around(content), reply_to=message)


def _answer(app: ClientApp, message: Message, context: Context) -> Message:
    """As under Flower, an exception becomes an error reply."""
    try:
        if not isinstance(reply := app(message, context), Message):
            raise TypeError(f"the ClientApp returned {type(reply).__name__}, not a Message")
        return reply
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return Message(Error(flower.APP_FAILED, explain(error)), reply_to=message)


def _cpu_s() -> float:
    """Of every thread, and of the child processes that have ended, such as a data loader's workers."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
