"""The paper's first column on a GPU, against SpikingJelly and its Triton neurons."""

import time

import torch

from benchmarks.first_column import create_first_column
from benchmarks.peers import Peer
from benchmarks.timing import create_training_step, load_images, summarize_samples, time_interleaved
from sca_snn import LayerSettings, Split
from sca_snn.models.subnetwork import Subnetwork
from sca_snn.spiking.backends import prepare_training_pass
from sca_snn.training.cuda_graph import REPEATS_BEFORE_RECORDING, CUDAGraphRunner

IMPLEMENTATIONS = {
    "triton": ("sca-snn", "triton", "rate"),
    "triton-bptt": ("sca-snn", "triton", "bptt"),
    "native": ("sca-snn", "native", "rate"),
    "native-bptt": ("sca-snn", "native", "bptt"),
    "spikingjelly-eager": ("SpikingJelly", "eager", "bptt"),
    "spikingjelly": ("SpikingJelly", "compiled", "bptt"),
}
"""(library, setting, gradient) by name. SpikingJelly runs in bfloat16."""


def create_model(implementation, images, training):
    """Return the forward function and its parameters."""
    library, setting, gradient = IMPLEMENTATIONS[implementation]
    if library == "sca-snn":
        model = Subnetwork([create_first_column(images, backend=setting, gradient=gradient)])
        model.cuda().train(training).requires_grad_(training)
        parameters, settings = list(model.parameters()), LayerSettings(backend=setting)

        def run_training_pass(images):
            with prepare_training_pass(parameters, settings):
                return model(images)

        return run_training_pass if training else model, parameters

    torch.backends.cudnn.benchmark = True
    model = Peer(create_first_column(images, backend="plain"), library)
    forward = model.cuda().train(training).requires_grad_(training)
    if setting == "compiled":  # Freezing folds the norms into the convolutions.
        forward = torch.compile(model, dynamic=False, options={"freezing": not training})

    def run(images):
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            logits = forward(images)
        model.reset()
        return logits

    return run, model.parameters()


def create_step(source, implementation, operation, batch_size):
    data = load_images(source, batch_size)
    forward, parameters = create_model(implementation, data.images[:8], operation == "training")
    batch = Split(data.images.cuda(), data.labels.cuda())
    if operation == "training":
        return create_training_step(forward, parameters, batch)
    return torch.no_grad()(lambda: forward(batch.images))


def measure(source, implementation, operation, batch_size):
    """Images per second, and the seconds that the first call takes."""
    step = create_step(source, implementation, operation, batch_size)
    runner, inputs = CUDAGraphRunner(lambda _: step()), {"unused": torch.zeros(1, device="cuda")}
    jobs = {
        "with CUDA graphs": lambda: (runner(inputs), torch.cuda.synchronize()),
        "without CUDA graphs": lambda: (step(), torch.cuda.synchronize()),
    }
    start_time = time.perf_counter()
    jobs["with CUDA graphs"]()
    first_call_seconds = round(time.perf_counter() - start_time, 1)
    seconds = time_interleaved(jobs, 5, min_seconds=0.1, warmup_calls=REPEATS_BEFORE_RECORDING + 2)
    return (
        dict(zip(("library", "setting", "gradient"), IMPLEMENTATIONS[implementation], strict=True))
        | {"operation": operation, "batch": batch_size, "first call seconds": first_call_seconds}
        | {key: summarize_samples([batch_size / s for s in seconds[key]]) for key in jobs}
    )


def profile_step(source, implementation, operation, batch_size):
    """The kernels of one step in launch order, as rows of a name and microseconds."""
    step = create_step(source, implementation, operation, batch_size)
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        step()
        torch.cuda.synchronize()
    kernels = [event for event in profiler.events() if event.device_type.name == "CUDA"]
    kernels.sort(key=lambda event: event.time_range.start)
    return [(event.name[:70], round(event.time_range.elapsed_us(), 1)) for event in kernels]
