def cpu_dataset_helpers():
    """Training calls compile_helpers() first, which runs make in the installed package."""
    import numpy
    from megatron.core.datasets.helpers import build_sample_idx
    from megatron.core.datasets.utils import compile_helpers

    compile_helpers()
    sizes, order = numpy.array([5, 8], numpy.int32), numpy.array([0, 1], numpy.int32)
    starts = build_sample_idx(sizes, order, sequence_length=4, num_epochs=1, tokens_per_epoch=13)
    assert starts.tolist() == [[0, 0], [0, 4], [1, 3], [1, 7]], starts
