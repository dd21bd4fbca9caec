"""The time and memory of TOPLA-Summary's encoder by input length, beside full attention and transformers' encoder.

python -m benchmarks.encoder_scaling [BASE_MODEL]
"""

import sys
from dataclasses import replace
from functools import partial
from statistics import median
from time import process_time

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.pools import print_header, print_row
from topla_lc.local.summary.encoder import EncoderBatch, encode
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

    def batch_of(length):
        laid = replace(led.layout, limit=length).lay(Passage(QUESTION, ((f"{QUESTION} " * 200,),) * 4))
        assert len(laid.tokens) == length
        return EncoderBatch.of([laid], torch.device("cpu"))

    def work(window, batch):
        for attention in attentions:
            attention.one_sided_attn_window_size = window
        encode(encoder, batch)

    print_header("tokens", "seconds", "ratio", "MB", "ratio", "seconds with full attention", "ratio")
    first = None
    for length in LENGTHS:
        windowed, full = (partial(work, window, batch_of(length)) for window in (reach, length))
        memory = megabytes_of(windowed)
        figures = (min(seconds_of(windowed) for _ in range(2)), memory, seconds_of(full))
        first = first or figures
        print_row(length, *(cell for now, then in zip(figures, first, strict=True) for cell in (now, now / then)))
    print()
    work(reach, batch_of(200))  # Restores the window.
    print_header("tokens", "seconds", "seconds with transformers' encoder", "ratio")
    for length in (200, 1024, 2048):
        batch = batch_of(length)
        masks = {"attention_mask": batch.is_real.long(), "global_attention_mask": batch.is_global.long()}
        passes = (partial(encode, encoder, batch), partial(encoder, batch.tokens, **masks))
        ours, theirs = map(median, zip(*(map(seconds_of, passes) for _ in range(3)), strict=True))
        print_row(length, ours, theirs, theirs / ours)


if __name__ == "__main__":
    main()
