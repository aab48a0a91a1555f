"""Run layers with each launch replaced by a compilation, and print a report as JSON.

The argument is a compute capability, such as 90. Triton's own launcher specializes the arguments,
so these are the kernels that such a GPU would run.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from sca_snn import LayerSettings, Signal, SpikingConv
from sca_snn.settings.backends import BACKENDS, BackendSpec
from sca_snn.spiking.backends import prepare_training_pass

LAUNCHES = []


def replace_launches(capability):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    run = triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        LAUNCHES.append(run(kernel, *arguments, **options | {"warmup": True}))

    triton.JITFunction.run = compile_only


def launch_layer(shape, outputs, stride=1, *, mode="training", pixels=False, **options):
    """Return the kernels of one call, after a first one has filled the layer's caches."""
    settings = LayerSettings(backend="triton", **options)
    layer = SpikingConv(shape[-1], outputs, 3, stride, settings=settings).train(mode == "training")
    layer.requires_grad_(mode != "frozen")
    inputs = Signal(torch.zeros(shape, dtype=torch.int16 if pixels else torch.uint8))
    with prepare_training_pass([layer.weight], settings):
        spikes = layer(inputs).values
    start = len(LAUNCHES)
    output = layer(inputs, Signal(spikes))
    if output.grad_proxy is not None:
        output.grad_proxy.sum().backward()
    return LAUNCHES[start:]


def describe_kernel(kernel):
    ptx = kernel.asm["ptx"]
    return {
        "name": kernel.name,
        "shared memory": kernel.metadata.shared,
        "uses int8 tensor cores": ".s32.s8.s8" in ptx,
        "copies 16 bytes at a time": "cp.async.cg.shared.global" in ptx,
    }


def create_report():
    report = {
        "launches of a training layer": len(launch_layer((4, 2, 8, 8, 32), 64)),
        "launches of a frozen layer": [
            kernel.name for kernel in launch_layer((4, 2, 8, 8, 32), 64, mode="frozen")
        ],
    }
    launch_layer((4, 2, 8, 8, 45), 64)
    known_kernels = set(LAUNCHES)
    for mode in ("training", "frozen"):
        launch_layer((4, 1, 7, 1, 17), 80, 2, mode=mode)
        launch_layer((4, 16, 4, 4, 96), 128, mode=mode, membrane_decay=0.9)
    report["compilations for other sizes"] = [k.name for k in set(LAUNCHES) - known_kernels]

    options = {"reset": "subtract", "learn_decay": True}
    for mode in ("training", "frozen"):
        launch_layer((1, 2, 8, 8, 3), 32, mode=mode, pixels=True, surrogate="atan", **options)
    launch_layer((2, 2, 4, 4, 16), 1, time_steps=2, precision="float32", surrogate="fast_sigmoid")
    for surrogate in ("sigmoid", "straight_through_estimator"):
        launch_layer((4, 2, 4, 4, 16), 19, gradient="bptt", surrogate=surrogate, **options)
    return report | {"kernels": [*map(describe_kernel, set(LAUNCHES))]}


if __name__ == "__main__":
    class_name = "sca_snn.spiking.backends.triton.backend:TritonBackend"
    BACKENDS["triton"] = BackendSpec(default_class=class_name)
    replace_launches(int(sys.argv[1]))
    print(json.dumps(create_report()))
