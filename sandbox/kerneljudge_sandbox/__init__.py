"""The sandbox: the confined processes of an evaluation, and the code that starts and confines them.

Each folder's docstring says which process runs it and what that process may trust.

    supervisor/        unconfined: starts, limits, freezes and kills the confined processes
    confinement/       drops a new process's rights
    ipc/               the messages between the worker and the confined processes
    adapters/          every use of the private parts of torch, Triton and the other back ends
    runtime/           code that more than one kind of confined process uses
    referee/           confined: holds the reference, the seeds and the expected outputs
    candidate/         confined: runs the submission, and is untrusted once it has imported it
    candidate/dry_run/ confined: tries the submission on fake tensors, without a GPU
    builder/           confined: compiles untrusted C++ and CUDA, without a GPU
    probe.py           confined: tests the device when a worker starts
    problem_reader.py  confined: parses a problem that has come with a request
    baseline_timer.py  confined: times the referee's baselines on a GPU
    toolchain.py       finds the host's compilers and libraries, for the worker
"""
