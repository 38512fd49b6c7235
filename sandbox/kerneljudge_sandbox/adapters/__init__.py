"""The only code that uses or patches the private parts of torch, Triton and the other back ends.

The fork server imports it and runs `startup.import_and_check_libraries`, and every confined process inherits
the result. It trusts the installed libraries. Inside a candidate, a submission can undo any patch made here.

To support a new release of torch or Triton, start with the names in `startup`.
"""
