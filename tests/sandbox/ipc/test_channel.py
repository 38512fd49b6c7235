"""The channel between processes, given valid, malformed and unfinished messages."""

import os
import socket
import struct
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerneljudge_sandbox.ipc.candidate_messages import CANDIDATE_REPORT, SubmissionFailed
from kerneljudge_sandbox.ipc.channel import BadMessage, Channel, ChannelClosed
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure, deadline_after


def received(data):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        return Channel(ours).receive(CANDIDATE_REPORT)


def test_a_large_message_arrives_whole_with_its_file(tmp_path):
    ours, theirs = socket.socketpair()
    message = SubmissionFailed(fault="runtime_error", message="é" * 2_000_000)
    (tmp_path / "file").write_text("attached")
    with ours, theirs, (tmp_path / "file").open() as file:
        threading.Thread(target=Channel(theirs).send, args=(message, file.fileno())).start()
        delivered = Channel(ours).receive_with_files(CANDIDATE_REPORT)
    assert delivered.message == message
    with os.fdopen(delivered.files[0]) as arrived:
        assert arrived.read() == "attached"


@given(st.binary(max_size=64), st.booleans())
def test_stray_bytes_are_never_a_message(data, framed):
    with pytest.raises((BadMessage, ChannelClosed)):
        received(struct.pack("!I", len(data)) + data if framed else data)


@pytest.mark.parametrize("time", ["-1", "NaN", "Infinity", "1e999"])
def test_a_time_must_be_finite_and_not_negative(time):
    body = f'{{"kind": "calls_finished", "host_us": [{time}]}}'.encode()
    with pytest.raises(BadMessage):
        received(struct.pack("!I", len(body)) + body)


def test_half_a_message_is_not_awaited_past_the_deadline():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(struct.pack("!I", 100) + b"{")
        with pytest.raises(SandboxFailure):
            Channel(ours).receive(CANDIDATE_REPORT, deadline_after(0.1, "waiting"))
