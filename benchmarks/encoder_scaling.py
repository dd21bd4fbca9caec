"""The time and memory of TOPLA-Summary's encoder against the input's length, beside full attention.

python -m benchmarks.encoder_scaling [BASE_MODEL]
"""

import sys
from dataclasses import replace
from time import process_time

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.pools import print_header, print_row
from topla_lc.local.summary.encoder import Batch, encode
from topla_lc.local.summary.layout import Passage
from topla_lc.local.summary.settings import DEFAULT_BASE_MODEL
from topla_lc.local.summary.start import start_from

LENGTHS = (1024, 2048, 4096, 10_240)
QUESTION = "Which of the towns along the river was the first to build a stone bridge, and in what year?"


def seconds_of(work):
    started = process_time()
    work()
    return process_time() - started


def megabytes_of(work):
    """The most that torch holds at once beyond the weights, from its allocator's own events."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        work()
    events = [event for event in run.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return float(torch.tensor(changes).cumsum(0).max()) / 1e6


@torch.inference_mode()
def main():
    torch.set_num_threads(1)
    led = start_from(sys.argv[1] if len(sys.argv) > 1 else DEFAULT_BASE_MODEL, 4, None, 0)
    encoder = led.network.led.encoder.cpu()
    attentions = [layer.self_attn.longformer_self_attn for layer in encoder.layers]
    reach = attentions[0].one_sided_attn_window_size
    print_header("tokens", "seconds", "ratio", "MB", "ratio", "seconds with full attention", "ratio")
    first = None
    for length in LENGTHS:
        layout = replace(led.layout, limit=length)
        batch = Batch.of([layout.lay(Passage(QUESTION, ((f"{QUESTION} " * 200,),) * 4))], torch.device("cpu"))
        assert batch.tokens.shape == (1, length)

        def work(window=reach, batch=batch):
            for attention in attentions:
                attention.one_sided_attn_window_size = window
            encode(encoder, batch)

        memory = megabytes_of(work)
        figures = (min(seconds_of(work) for _ in range(2)), memory, seconds_of(lambda length=length: work(length)))
        first = first or figures
        print_row(length, *(cell for now, then in zip(figures, first, strict=True) for cell in (now, now / then)))


if __name__ == "__main__":
    main()
