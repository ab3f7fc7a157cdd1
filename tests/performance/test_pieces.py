import asyncio
from itertools import pairwise

import numpy as np
import pytest

from robfed_common.errors import ProtocolError
from robfed_common.protocol.messages import Answer
from robfed_common.wire import codec, pieces
from robfed_common.wire.v1 import federation_pb2 as pb

VECTOR = np.arange(pieces.LONGEST_WHOLE // 8 + 1000.0)
FRAME = codec.encode_for_coordinator(Answer((VECTOR,)))


def join(notice, *messages):
    waiting = iter(messages)

    async def read():
        return next(waiting, None)

    return asyncio.run(pieces.join(pieces.announced(notice), read))


def test_a_long_frame_survives_in_pieces_with_or_without_protobuf_between():
    ours = list(pieces.split(FRAME))
    assert max(map(len, ours)) < pieces.PIECE + 16
    for kind in (pb.ClientFrame, pb.CoordinatorFrame):
        theirs = [kind.FromString(message) for message in ours]
        assert theirs[0].bytes_to_follow == len(FRAME)
        assert b"".join(frame.numbers for frame in theirs) == FRAME
        assert join(*(frame.SerializeToString() for frame in theirs)).tobytes() == FRAME
    (vector,) = codec.decode_from_client(join(*ours)).vectors
    assert np.array_equal(vector, VECTOR)
    assert not vector.flags.writeable


@pytest.mark.parametrize("cuts", [(0, 5), (pieces.PIECE, 2 * pieces.PIECE), (7, 8, len(FRAME))])
def test_the_pieces_do_not_depend_on_the_buffers(cuts):
    buffers = [FRAME[start:end] for start, end in pairwise((0, *cuts, len(FRAME)))]
    assert list(pieces.split(*buffers)) == list(pieces.split(FRAME))


@pytest.mark.parametrize("frame", [b"", b"\xff", codec.encode_for_coordinator(Answer(()))])
def test_a_short_frame_goes_whole_and_is_no_notice(frame):
    assert list(pieces.split(frame)) == [frame]
    assert pieces.announced(frame) == 0


@pytest.mark.parametrize("intruder", [codec.wrap(memoryview(b"1")), FRAME, b""], ids=len)
def test_anything_but_the_piece_that_is_due_is_refused(intruder):
    notice, first, *_ = pieces.split(FRAME)
    with pytest.raises(ProtocolError, match="piece"):
        join(notice, first, intruder)


def test_a_stream_that_ends_early_gives_no_frame():
    assert join(*list(pieces.split(FRAME))[:-1]) is None
