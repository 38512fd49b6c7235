"""Reading text files as editors save them."""

import pytest

from kerneljudge import KernelJudgeError
from kerneljudge._shared.files import read_lines, read_source


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "f.py").write_bytes(f"# µs{line_end}x = 1{line_end}".encode(encoding))
    assert read_source(tmp_path / "f.py") == "# µs\nx = 1\n"


def test_another_encoding_is_read_if_the_file_declares_it_and_otherwise_refused(tmp_path):
    (tmp_path / "f.py").write_bytes("# coding: cp1252\n# µs".encode("cp1252"))
    assert read_source(tmp_path / "f.py") == "# coding: cp1252\n# µs"
    (tmp_path / "f.py").write_bytes("\n\n# µs".encode("cp1252"))
    with pytest.raises(KernelJudgeError, match="save it as UTF-8"):
        read_source(tmp_path / "f.py")


def test_a_byte_that_is_not_utf8_spoils_only_its_line(tmp_path):
    (tmp_path / "f").write_bytes(b"a\n\xb5\nc")
    assert read_lines(tmp_path / "f") == ["a", "\udcb5", "c"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_joined_files_may_each_have_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "f").write_bytes("a\r\n".encode(encoding) + "b".encode(encoding))
    assert read_lines(tmp_path / "f") == ["a", "b"]
