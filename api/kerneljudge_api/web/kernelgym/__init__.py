"""The routes of KernelGYM's server that its training client uses."""
