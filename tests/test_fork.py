"""Before a run's processes are forked, nothing may run but imports."""

import subprocess
import sys

import pytest
import tomli_w

from hosted import PROJECT
from support import cli

pytest.importorskip("torch")

SEES_AN_ACCELERATOR = """
import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
_setup_privateuseone_for_python_backend()
"""
FORK_AND_TRAIN = """
import os, sys, types, sidelink
from sidelink.local import roles
scenario = sidelink.load({"app": {"path": "."}, "devices": [{"clock_hz": 1e9}]})
from torch.optim.optimizer import register_optimizer_step_pre_hook
ran = []
register_optimizer_step_pre_hook(lambda *_: ran.append("a step"))
roles.preload(types.SimpleNamespace(scenario=scenario))
assert not ran and not torch.cuda.is_initialized()
if not os.fork():
    imported, weight = set(sys.modules), torch.ones(1, requires_grad=True)
    optimiser = torch.optim.SGD([weight], lr=0.25)
    (2 * weight).sum().backward()
    optimiser.step()
    print(weight.item(), "torch._dynamo" in imported, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_model_trains_where_pytorch_sees_an_accelerator(small, tmp_path):
    (tmp_path / "net.py").write_text(
        f"{SEES_AN_ACCELERATOR}\ndef net(features, classes): return torch.nn.Linear(20, classes)"
    )
    (tmp_path / "s.toml").write_text(tomli_w.dumps(small | {"model": {"kind": "net:net"}}))
    result = cli("run", "s.toml", "--no-report", cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_flower_project_finds_its_optimiser_imported_and_autograd_unused(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "mine.py").write_text("import torch\nraise SystemExit('imported before the fork')")
    code = SEES_AN_ACCELERATOR + FORK_AND_TRAIN
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "0.5 True\n", result.stderr
