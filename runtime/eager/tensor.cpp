#include <fmt/core.h>

#include <cstring>
#include <ostream>
#include <weft/autograd.hpp>
#include <weft/interceptor.hpp>
#include <weft/ops.hpp>

#include "runtime/autograd/function.hpp"
#include "runtime/autograd/value_reads.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/network.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {

using namespace detail;

Tensor detail::handle_to(ValueRef value) {
  return Tensor(std::make_shared<Cell>(Cell{std::move(value)}));
}

const Spec& detail::spec_of(const Tensor& tensor) {
  return tensor.cell()->value->array.spec;
}

Tensor detail::wrap(Array array) {
  return handle_to(std::make_shared<const Value>(std::move(array), Place()));
}

Tensor detail::snapshot(const Tensor& tensor) {
  return handle_to(tensor.cell()->value);
}

bool detail::is_parameter(const Tensor& tensor) {
  return tensor.cell()->is_parameter();
}

const std::shared_ptr<Cell>& Tensor::cell() const {
  if (!cell_) throw Error("the tensor is undefined: it was never given a value");
  return cell_;
}

DType Tensor::dtype() const {
  return spec_of(*this).dtype;
}

Shape Tensor::shape() const {
  return spec_of(*this).shape;
}

std::size_t Tensor::rank() const {
  return spec_of(*this).shape.rank();
}

Dim Tensor::size(std::int64_t axis, Caller at) const {
  const Shape& dims = spec_of(*this).shape;
  const auto count = static_cast<std::int64_t>(dims.rank());
  if (axis < -count || axis >= count) {
    fail(fmt::format("size: {} has no axis {}", to_string(dims), axis), at);
  }
  const Dim length = dims[static_cast<std::size_t>(axis < 0 ? axis + count : axis)];
  if (!length.is_fixed()) context().last_size_query = at;
  return length;
}

Dim Tensor::numel(Caller at) const {
  const Dim count = spec_of(*this).shape.numel();
  if (!count.is_fixed()) context().last_size_query = at;
  return count;
}

Place Tensor::place() const {
  return cell()->value->place;
}

Tensor Tensor::to(DType dtype, Caller at) const {
  return dtype == this->dtype() ? *this : dispatch({Op::cast, {*this}, {dtype}, {}, at})[0];
}

std::size_t Tensor::readable_count(Caller /*at*/) const {
  const Shape& dims = spec_of(*this).shape;
  // read() rejects a free shape.
  return dims.is_fixed() ? static_cast<std::size_t>(dims.numel()) : 0;
}

void Tensor::read(DType dtype, void* out, std::size_t count, Caller at) const {
  const Array array = fetch(*this, at);
  if (static_cast<std::size_t>(array.spec.count()) != count) {
    fail(fmt::format("item: {} does not have exactly one element", to_string(array.spec)), at);
  }
  if (count == 0) return;
  kernels::cpu_backend().launch(
      kernels::Cast{array.spec.dtype, dtype, array.spec.count(), array.data(), out});
  note_read(*this, count == 1 ? "item()" : "values()", dtype, out, count, at);
}

std::string Tensor::name() const {
  return cell()->leaf ? cell_->leaf->name : "";
}

bool Tensor::requires_grad() const {
  return cell()->is_trainable() || cell_->history.producer != nullptr;
}

void Tensor::set_requires_grad(bool trainable) {
  if (!cell()->is_parameter()) {
    throw Error("set_requires_grad: this is not a parameter; make one with weft::parameter");
  }
  if (trainable && is_half(dtype())) {
    throw Error(
        fmt::format("set_requires_grad: a {} parameter cannot be trained; make one of float32",
                    to_string(dtype())));
  }
  cell_->leaf->role = trainable ? Leaf::Role::parameter : Leaf::Role::frozen;
}

std::optional<std::string_view> Tensor::grad_fn() const {
  const auto& producer = cell()->history.producer;
  return producer ? std::optional(label(producer->origin->op)) : std::nullopt;
}

BackwardReport Tensor::backward(Caller at) const {
  return weft::backward({*this}, {}, at);
}

BackwardReport Tensor::backward(const BackwardOptions& options, Caller at) const {
  return weft::backward({*this}, options, at);
}

BackwardReport Tensor::backward(const Tensor& gradient, Caller at) const {
  return weft::backward({*this}, {.gradients = {gradient}}, at);
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "undefined";
  out << to_string(spec_of(tensor));
  if (context().recorder != nullptr) return out << " (traced)";
  constexpr std::int64_t shown = 8;
  const Untracked untracked;
  const Tensor head = slice(flatten(tensor), 0, 0, shown);
  out << " on " << tensor.place() << " {";
  const char* separator = "";
  const auto print = [&](const auto& values) {
    for (const auto value : values) out << std::exchange(separator, ", ") << value;
  };
  if (is_floating(tensor.dtype()) || is_half(tensor.dtype())) {
    print(head.values<double>());
  } else {
    print(head.values<std::int64_t>());
  }
  return out << (tensor.numel() > shown ? ", ...}" : "}");
}

Tensor from_bytes(std::span<const std::byte> bytes, DType dtype, const Shape& shape, Caller at) {
  const Spec spec{dtype, shape};
  try {
    spec.check();
  } catch (const Error& error) {
    fail(error.what(), at);
  }
  if (bytes.size() != spec.bytes()) {
    fail(fmt::format("{} values do not fill the shape {}", bytes.size() / size_of(dtype),
                     to_string(shape)),
         at);
  }
  const Array array = Array::allocate(spec);
  std::ranges::copy(bytes, array.bytes().begin());
  normalize_bools(array);
  Tensor tensor = wrap(array);
  tensor.cell()->history = history_of_elements(array);
  return tensor;
}

namespace {

Tensor make_leaf(std::string name, Leaf::Role role, const Tensor& value, Caller at) {
  Tensor tensor = snapshot(value);
  auto& leaf = tensor.cell()->leaf;
  leaf = std::make_unique<Leaf>();
  leaf->name = std::move(name);
  leaf->role = role;
  leaf->serial = next_id();
  leaf->declared = source_at(at);
  return tensor;
}

Tensor make_parameter(std::string name, Leaf::Role role, const Tensor& value, Caller at) {
  const DType dtype = value.dtype();
  if (!is_floating(dtype) && !(is_half(dtype) && role == Leaf::Role::frozen)) {
    fail(fmt::format("the parameter {} must have a floating type, not {}{}", name, to_string(dtype),
                     is_half(dtype) ? ", which is only for frozen parameters" : ""),
         at);
  }
  if (context().recorder != nullptr && context().recorder->traces_training()) {
    fail(fmt::format("the parameter {} must be made before the plan is traced", name), at);
  }
  return make_leaf(std::move(name), role, value, at);
}

}  // namespace

Tensor parameter(std::string name, const Tensor& value, Caller at) {
  return make_parameter(std::move(name), Leaf::Role::parameter, value, at);
}

Tensor frozen_parameter(std::string name, const Tensor& value, Caller at) {
  return make_parameter(std::move(name), Leaf::Role::frozen, value, at);
}

Tensor buffer(std::string name, const Tensor& value) {
  return make_leaf(std::move(name), Leaf::Role::buffer, value, Caller());
}

}  // namespace weft
