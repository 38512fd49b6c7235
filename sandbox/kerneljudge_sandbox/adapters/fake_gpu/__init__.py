"""The stand-in for a GPU in a dry run: tensors without values, and kernels that compile but never run.

Its patches are permanent, so only a dry run installs them. Wherever a real GPU could have behaved otherwise,
it records a doubt.
"""
