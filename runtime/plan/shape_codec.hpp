// Shapes in FlatBuffers, with their free lengths.
#pragma once

#include <weft/shape.hpp>

#include "runtime/plan/codec.hpp"

namespace weft::detail {

using StoredDims = flatbuffers::Vector<const schema::Dim*>;

/// The two fields in which a table stores a shape. `named_lengths` is absent if the shape has no
/// named length.
struct EncodedShape {
  Offset<StoredDims> dims;
  Offset<List<schema::Length>> named_lengths;
};

EncodedShape encode_shape(Builder& builder, const Shape& shape);
Shape decode_shape(const StoredDims* dims, const List<schema::Length>* named_lengths);

}  // namespace weft::detail
