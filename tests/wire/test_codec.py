"""The codec against plain protobuf, which is what another implementation would use."""

import dataclasses
import random
from collections import Counter

import numpy as np
import pytest

from robfed_common.data.limits import MAX_COLUMNS
from robfed_common.data.profile import ColumnProfile
from robfed_common.errors import InputError, ProtocolError
from robfed_common.protocol import messages
from robfed_common.protocol.operation import UnknownOperation
from robfed_common.training.operations.first_order import LowerGradient
from robfed_common.wire import codec, fields
from robfed_common.wire.v1 import federation_pb2 as pb
from support import samples

DOWN = samples.from_coordinator, codec.encode_for_client, codec.decode_from_coordinator
UP = samples.from_client, codec.encode_for_coordinator, codec.decode_from_client

both_ways = pytest.mark.parametrize(
    ("examples", "encode", "decode", "frame"),
    [(*DOWN, pb.CoordinatorFrame), (*UP, pb.ClientFrame)],
    ids=["to a client", "to the coordinator"],
)


def plain(value):
    """Comparable with ==, to the bit."""
    if isinstance(value, np.ndarray):
        return value.dtype.str if len(value) else None, value.tobytes()
    if dataclasses.is_dataclass(value):
        return type(value).__name__, {name: plain(part) for name, part in vars(value).items()}
    if isinstance(value, tuple):
        return [plain(part) for part in value]
    return repr(value)


def test_every_request_of_the_protocol_has_a_class():
    (choice,) = pb.Call.DESCRIPTOR.oneofs
    assert {field.message_type.name for field in choice.fields} - {"Extension"} <= {
        kind.__name__ for kind in samples.REQUESTS
    }


@both_ways
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_message_survives_with_or_without_protobuf_between(
    examples, encode, decode, frame, dtype
):
    for message in examples(dtype):
        ours = encode(message)
        theirs = frame.FromString(ours).SerializeToString()
        assert plain(decode(ours)) == plain(decode(theirs)) == plain(message)


@pytest.mark.parametrize("size", [1, 15, 16, 2047, 2048, 2**18 - 1, 2**18])
def test_the_length_of_the_numbers_is_right_on_each_side_of_a_varints_digits(size):
    vector = np.arange(size, dtype="<f8")
    answer = pb.Answer(vectors=[pb.Span(length=size)], losses=pb.Span(start=size))
    head = pb.ClientFrame(protocol=2, numbers=vector.tobytes())
    tail = pb.ClientFrame(precision=pb.PRECISION_FLOAT64, answer=answer)
    head, tail = head.SerializeToString(), tail.SerializeToString()

    ours = codec.encode_for_coordinator(messages.Answer((vector,)))
    assert pb.ClientFrame.FromString(ours) == pb.ClientFrame.FromString(head + tail)
    for theirs in (head + tail, tail + head):  # protobuf allows fields in any order
        (decoded,) = codec.decode_from_client(theirs).vectors
        assert decoded.flags.aligned
        assert np.array_equal(decoded, vector)


def test_the_bytes_of_version_2_never_change():
    request = LowerGradient(np.array([1, -2], np.float32), np.zeros(0, np.float32))
    written = bytes.fromhex(
        "0802 128880808000 0000803f 000000c0 1801 220e 0803 1001 2208 0a021002 12020802"
    )
    assert codec.encode_for_client(messages.Call(3, 1, request)) == written


def test_numbers_are_used_where_they_lie():
    frame = codec.encode_for_coordinator(messages.Answer((np.ones(1000),)))
    (vector,) = codec.decode_from_client(frame).vectors
    assert np.shares_memory(vector, np.frombuffer(frame, np.uint8))


def test_a_frame_with_no_numbers_needs_no_precision_and_may_have_unknown_fields():
    frame = pb.ClientFrame(protocol=2, hello=pb.Hello(name="a", task="t")).SerializeToString()
    assert codec.decode_from_client(frame + b"\xf8\x06\x01") == messages.Hello("a", "t")


def test_an_extension_must_give_its_fields_and_an_unknown_one_is_marked():
    def decoded(name):
        call = pb.Call(extension=pb.Extension(operation=name))
        frame = pb.CoordinatorFrame(protocol=2, call=call)
        return codec.decode_from_coordinator(frame.SerializeToString()).request

    assert isinstance(decoded("Unheard"), UnknownOperation)
    with pytest.raises(ProtocolError, match="with no 'model'"):
        decoded("LowerGradient")


def test_every_built_in_operation_has_a_message_with_its_fields():
    for kind in samples.REQUESTS:
        message = pb.DESCRIPTOR.message_types_by_name[kind.__name__]
        assert message in [field.message_type for field in pb.Call.DESCRIPTOR.fields]
        assert set(message.fields_by_name) == {field.name for field in dataclasses.fields(kind)}


def test_the_widest_table_allowed_can_be_described():
    columns = (ColumnProfile(f"ENSG{n:011}", True, 5, 0.1, 0.2, ()) for n in range(MAX_COLUMNS))
    profile = dataclasses.replace(samples.PROFILE, columns=tuple(columns))
    assert codec.decode_from_client(codec.encode_for_coordinator(profile)) == profile


def test_a_sender_is_told_that_its_names_are_too_long_to_send():
    with pytest.raises(InputError, match=r"data\.ignore"):
        codec.encode_for_coordinator(dataclasses.replace(samples.PROFILE, classes=("x" * 2**22,)))


def answer_frame(numbers, *spans, precision=pb.PRECISION_FLOAT64, protocol=2):
    answer = pb.Answer(vectors=[pb.Span(start=start, length=length) for start, length in spans])
    return pb.ClientFrame(protocol=protocol, numbers=numbers, precision=precision, answer=answer)


@pytest.mark.parametrize(
    ("frame", "complaint"),
    [
        (answer_frame(bytes(8), (0, 1), protocol=3), "protocol version 3, where version 2"),
        (answer_frame(bytes(8), (0, 1), protocol=0), "protocol version 0"),
        (answer_frame(bytes(8), (1, 1)), "past the end"),
        (answer_frame(bytes(8), (2**64 - 1, 2)), "past the end"),
        (answer_frame(bytes(7), (0, 0)), "no known precision"),
        (answer_frame(bytes(8), (0, 1), precision=9), "no known precision"),
        (answer_frame(b"", *[(0, 0)] * (fields.MAX_REPEATS + 1)), "a list of over"),
        (pb.ClientFrame(protocol=2), "no known kind"),
        (pb.ClientFrame(protocol=2, hello=pb.Hello(name="x" * 2**22)), "beside its numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_valid_protobuf_that_breaks_the_protocol_is_refused(frame, complaint):
    with pytest.raises(ProtocolError, match=complaint):
        codec.decode_from_client(frame.SerializeToString())


@both_ways
def test_a_garbled_frame_is_refused_or_means_what_protobuf_says(examples, encode, decode, frame):
    chance, fates = random.Random(0), Counter()
    frames = [encode(message) for dtype in (np.float32, np.float64) for message in examples(dtype)]
    frames += [frame.FromString(each).SerializeToString() for each in frames]
    for _ in range(30_000):
        data = samples.garbled(frames, chance)
        try:
            ours = decode(data)
        except ProtocolError:
            fates["refused"] += 1
            continue
        fates["read"] += 1
        assert plain(ours) == plain(decode(frame.FromString(data).SerializeToString())), data.hex()
    assert min(fates["read"], fates["refused"]) > 1000
