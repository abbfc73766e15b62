#include "runtime/plan/shape_codec.hpp"

#include <algorithm>
#include "runtime/tensor/free_length.hpp"

namespace weft::detail {
namespace {

constexpr int named_degree = -1;
constexpr int max_stored_degree = 8;

Offset<schema::Length> encode_length(Builder& builder, const Dim& length) {
  const auto encode_factor = [&](const LengthFactor& factor) {
    if (factor.is_name()) {
      return schema::CreateLengthFactor(builder, builder.CreateSharedString(factor.text));
    }
    return schema::CreateLengthFactor(builder, 0, encode_length(builder, factor.dividend),
                                      factor.divisor);
  };
  return schema::CreateLength(
      builder, encode_list(builder, terms_of(length), [&](const LengthTerm& term) {
        return schema::CreateLengthTerm(builder, term.coefficient,
                                        encode_list(builder, term.factors, encode_factor));
      }));
}

// The verifier has bounded the depth of the recursion, and Dim bounds the size of the result.
Dim decode_length(const schema::Length& length) {
  const auto decode_factor = [](const schema::LengthFactor& factor) {
    if (factor.name() != nullptr) return free_length(factor.name()->string_view());
    if (factor.dividend() == nullptr || factor.divisor() < 1) {
      throw Error("a factor of a length is neither a name nor a quotient");
    }
    return divide_rounding_down(decode_length(*factor.dividend()), factor.divisor());
  };
  std::vector<LengthTerm> terms;
  for (const schema::LengthTerm* term : *length.terms()) {
    Dim product = term->coefficient();
    for (const schema::LengthFactor* factor : *term->factors()) {
      product = product * decode_factor(*factor);
    }
    std::ranges::move(terms_of(product), std::back_inserter(terms));
    if (terms.size() > max_length_terms) throw Error("a length has too many terms");
  }
  return sum_of(std::move(terms));
}

}  // namespace

EncodedShape encode_shape(Builder& builder, const Shape& shape) {
  std::vector<schema::Dim> dims;
  std::vector<Offset<schema::Length>> named;
  for (const Dim& dim : shape) {
    if (dim.has_named_length()) {
      dims.emplace_back(0, named_degree);
      named.push_back(encode_length(builder, dim));
    } else {
      dims.emplace_back(dim.factor(), dim.degree());
    }
  }
  return {builder.CreateVectorOfStructs(dims), named.empty() ? 0 : builder.CreateVector(named)};
}

Shape decode_shape(const StoredDims* dims, const List<schema::Length>* named_lengths) {
  Shape shape;
  flatbuffers::uoffset_t next = 0;
  for (const schema::Dim& dim : elements<schema::Dim>(dims, Shape::max_rank)) {
    if (dim.degree() == named_degree && named_lengths != nullptr && next < named_lengths->size()) {
      shape.push_back(decode_length(*named_lengths->Get(next++)));
    } else if (dim.degree() >= 0 && dim.degree() <= max_stored_degree) {
      shape.push_back({dim.factor(), dim.degree()});
    } else {
      throw Error("a length has an impossible degree");
    }
  }
  return shape;
}

}  // namespace weft::detail
