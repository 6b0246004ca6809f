"""A user's ClientApp behind two orders: introduce the device, and deliver a message and measure the work."""

import traceback
from collections.abc import Mapping
from functools import cached_property

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from sidelink_client.flower_app.meter import Meter
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.flower_project import Project
from sidelink_shared.config.global_seeds import seed_globals
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError, explain
from sidelink_shared.system.profile import Profile
from sidelink_shared.system.world import DeviceWorld
from sidelink_shared.transport import flower
from sidelink_shared.transport.app_orders import Deliver, Reply, packed, unpacked
from sidelink_shared.transport.order_records import from_content, to_content
from sidelink_shared.transport.orders import Failure, Introduce, Introduction

_STATED = ("index", "name", "position_m", "flops_per_s", "cpu_power_w", "tx_power_w")


class TimedApp:
    """The devices of one process must take turns, so that its CPU time and its global generators are one device's."""

    def __init__(self, project: Project, scenario: Scenario, specs: Mapping[int, DeviceSpec], meter: Meter) -> None:
        """`specs` go by node id."""
        self._project, self._scenario, self._specs, self._meter = project, scenario, specs, meter

    def __call__(self, message: Message, context: Context) -> Message:
        try:
            app = self._app
        except InputError as error:
            traceback.print_exc()
            return Message(Error(Failure.BAD_INPUT, str(error)), reply_to=message)
        if message.metadata.message_type == Introduce.KIND:
            return Message(to_content(self._introduce(self._specs[context.node_id])), reply_to=message)
        reply = self._deliver(app, from_content(Deliver, message.content), context)
        return Message(to_content(reply), reply_to=message)

    @cached_property
    def _app(self) -> ClientApp:
        seed_globals(self._scenario.seed)
        return self._project.load("clientapp", ClientApp)

    def _introduce(self, spec: DeviceSpec) -> Introduction:
        world = DeviceWorld(self._scenario, spec)
        profile = Profile(
            **{key: getattr(spec, key) for key in _STATED},
            uplink_bps=world.uplink(self._scenario.device_count).mean_bps,
            downlink_bps=world.downlink.mean_bps,
            samples=0,
        )
        return Introduction(profile=profile, address="", rows=[], host_s_per_sample=0)

    def _deliver(self, app: ClientApp, order: Deliver, context: Context) -> Reply:
        message = order.message(context.node_id, unpacked(order))
        seed_globals(self._scenario.seed, context.node_id, order.number)
        with self._meter.measuring(order.limit_s) as usage:
            reply = _answer(app, message, context)
        return Reply(
            arrays=packed(reply.content if reply.has_content() else RecordDict()),
            cpu_s=usage.cpu_s,
            slept_s=usage.slept_s,
            error=(reply.error.code, reply.error.reason or "") if reply.has_error() else None,
        )


def _answer(app: ClientApp, message: Message, context: Context) -> Message:
    """As under Flower, an exception becomes an error reply."""
    try:
        if not isinstance(reply := app(message, context), Message):
            raise TypeError(f"the ClientApp returned {type(reply).__name__}, not a Message")
        return reply
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return Message(Error(flower.APP_FAILED, explain(error)), reply_to=message)
