#pragma once

// What the files of samples are written with.

#include "tests/support/samples.hpp"

namespace weft::test::sampling {

using X = const std::vector<Tensor>&;
using Function = Tensor (*)(X);
using Trait = Sample::Trait;

inline constexpr std::int64_t rows = Sample::rows;

struct Named {
  const char* name;
  Function function;
};

/// A tensor to be filled with values from `low` up to `high`. A uint8 wraps round to its greatest.
struct Draw {
  DType dtype;
  Shape shape;
  double low = -2;
  double high = 2;
};

inline Draw positions(const Shape& shape, double length) {
  return {DType::int64, shape, 0, length};
}

class List {
 public:
  explicit List(DType floating) : real(floating) {}

  void add(std::string name, const std::vector<Draw>& inputs, const Draw& result, Function function,
           Trait trait = Trait::none);
  /// The same, where the inputs and the result are all real.
  void reals(const std::string& name, const std::vector<Shape>& shapes, const Shape& result,
             Function function, Trait trait = Trait::none);

  std::vector<DType> every_type() const {
    return {real, DType::int64, DType::uint8, DType::boolean};
  }

  DType real;
  std::vector<Sample> all;
};

/// The samples of weft/functional.hpp.
void add_functional(List& list);
/// Those of its functions that index, sort or accumulate.
void add_indexing_by_tensors(List& list);

}  // namespace weft::test::sampling
