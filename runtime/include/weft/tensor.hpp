#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>
#include <weft/dtype.hpp>
#include <weft/error.hpp>
#include <weft/place.hpp>
#include <weft/report.hpp>
#include <weft/shape.hpp>
#include <weft/source.hpp>

namespace weft {

namespace detail {
struct AsyncBackward;
struct Cell;
}  // namespace detail
class Operand;
struct BackwardOptions;

/// A handle to an n-dimensional array, at home or on a node.
///
/// Values never change, and no view writes through. A handle names a cell, which its copies share;
/// an in-place op gives that cell a new value, so it cannot disturb what backward has kept.
///
/// Every call checks shapes, types and places at once, and its error names the caller's line. At
/// home an op is computed on the calling thread. For a node the op is queued and the call returns;
/// a failure there surfaces at the next wait. Only reading values, a move home and backward wait.
/// Dropping the last handle frees the value, wherever it is.
///
/// Threads may share tensors, also in backward, so long as none changes a shared one in place.
class Tensor {
 public:
  /// No tensor. Everything but defined() throws.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  /// Makes this handle refer to another tensor. To change the value, see assign().
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;

  bool defined() const { return cell_ != nullptr; }
  DType dtype() const;
  Shape shape() const;
  std::size_t rank() const;
  /// A negative axis counts from the end, here and in every op.
  Dim size(std::int64_t axis, Caller at = Caller()) const;
  Dim numel(Caller at = Caller()) const;
  Place place() const;

  /// A differentiable copy, or this tensor if it is there already.
  Tensor to(const Place& place, Caller at = Caller()) const;
  /// A conversion, or this tensor if it has that type already.
  Tensor to(DType dtype, Caller at = Caller()) const;

  /// The elements in row-major order, converted to T. Waits. Throws while a plan is traced.
  template <Element T>
  std::vector<T> values(Caller at = Caller()) const {
    std::vector<std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>> out(readable_count(at));
    read(dtype_of<T>, out.data(), out.size(), at);
    if constexpr (std::same_as<T, bool>) {
      return {out.begin(), out.end()};
    } else {
      return out;
    }
  }

  /// The only element, as values() reads it.
  template <Element T = double>
  T item(Caller at = Caller()) const {
    T out{};
    read(dtype_of<T>, &out, 1, at);
    return out;
  }

  /// In place. The tensor keeps its identity, place, type and shape, to which `value` is broadcast.
  /// A trainable parameter may be changed only under NoGrad. If the op fails, at home or on a node,
  /// the tensor keeps its old value. On a node, the next wait then throws.
  ///
  /// These do not compile for a temporary, as in `slice(w, 0, 0, 1) += 1`: a slice is a copy, so
  /// the write would be lost. Build the new value with `cat` or `where`, and assign that to `w`.
  Tensor& assign(const Operand& value) &;
  Tensor& operator+=(const Operand& value) &;
  Tensor& operator-=(const Operand& value) &;
  Tensor& operator*=(const Operand& value) &;
  Tensor& operator/=(const Operand& value) &;

  /// A parameter's or buffer's name; otherwise empty.
  std::string name() const;
  /// Whether a gradient can flow from here to a parameter.
  bool requires_grad() const;
  /// Freezes or unfreezes a parameter. Throws if this is not a parameter.
  void set_requires_grad(bool trainable);
  /// The name of the op that made this tensor, if backward can pass through it.
  std::optional<std::string_view> grad_fn() const;
  /// A parameter's gradient, where the parameter lives. Later passes add to it, and the handle
  /// shows the sum. Empty if there is no gradient, which differs from a gradient of zeros.
  /// Waits for the parameter's passes of backward_async, as does zero_grad().
  ///
  /// Backward cannot pass through the result. For a gradient that is part of a loss, see
  /// weft::grad.
  std::optional<Tensor> grad(Caller at = Caller()) const;
  /// Makes backward keep the gradient of this activation too, for grad(). Throws unless
  /// requires_grad().
  void retain_grad(Caller at = Caller()) const;
  /// Removes the gradient, like PyTorch's `set_to_none=True`.
  void zero_grad();

  /// weft::backward from this root. Without `gradient` it must have one element.
  BackwardReport backward(Caller at = Caller()) const;
  BackwardReport backward(const BackwardOptions& options, Caller at = Caller()) const;
  BackwardReport backward(const Tensor& gradient, Caller at = Caller()) const;

  /// weft::backward_async from this root. Returns a std::future<BackwardReport>, and needs
  /// <weft/autograd.hpp>: these are templates only so that this header can do without <future>.
  template <class Async = detail::AsyncBackward>
  typename Async::Future backward_async(Caller at = Caller()) const {
    return Async::start(*this, {}, at);
  }
  template <class Async = detail::AsyncBackward>
  typename Async::Future backward_async(const BackwardOptions& options,
                                        Caller at = Caller()) const {
    return Async::start(*this, options, at);
  }
  template <class Async = detail::AsyncBackward>
  typename Async::Future backward_async(const Tensor& gradient, Caller at = Caller()) const {
    return Async::start(*this, {.gradients = {gradient}}, at);
  }

  /// For Weft's own use.
  explicit Tensor(std::shared_ptr<detail::Cell> cell) : cell_(std::move(cell)) {}
  const std::shared_ptr<detail::Cell>& cell() const;

 private:
  std::size_t readable_count(Caller at) const;
  void read(DType dtype, void* out, std::size_t count, Caller at) const;

  std::shared_ptr<detail::Cell> cell_;
};

/// Type, shape, place and the first few values. Waits.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

/// A model's parameters and buffers by name: PyTorch's state dict.
using Weights = std::map<std::string, Tensor>;

/// A number used as an operand together with a tensor. It takes that tensor's place and, where it
/// fits, its type.
using Scalar = std::variant<bool, std::int64_t, double, Dim>;

/// A tensor or a number, and the line that passed it. Operators cannot default an argument, so this
/// is how they learn their caller.
class Operand {
 public:
  Operand(Tensor tensor, Caller caller = Caller()) : value(std::move(tensor)), at(caller) {}
  Operand(Dim dim, Caller caller = Caller()) : value(Scalar(dim)), at(caller) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number, Caller caller = Caller())
      : value(std::in_place_type<Scalar>, std::in_place_type<Widened<T>>, number), at(caller) {}

  std::variant<Tensor, Scalar> value;
  Caller at;

 private:
  template <class T>
  using Widened = std::conditional_t<std::same_as<T, bool>, bool,
                                     std::conditional_t<std::integral<T>, std::int64_t, double>>;
};

/// A tensor at home with a copy of `bytes`, which hold its elements in row-major order.
Tensor from_bytes(std::span<const std::byte> bytes, DType dtype, const Shape& shape,
                  Caller at = Caller());

/// A tensor at home with a copy of `values`, in row-major order.
template <Element T>
Tensor tensor(const std::vector<T>& values, const Shape& shape, Caller at = Caller()) {
  if constexpr (std::same_as<T, bool>) {
    const std::vector<std::uint8_t> flags(values.begin(), values.end());
    return from_bytes(std::as_bytes(std::span(flags)), DType::boolean, shape, at);
  } else {
    return from_bytes(std::as_bytes(std::span(values)), dtype_of<T>, shape, at);
  }
}

/// The same, with one axis.
template <Element T>
Tensor tensor(const std::vector<T>& values) {
  return tensor<T>(values, Shape{values.size()});
}

/// A new trainable tensor with the value and place of `value`, and none of its history.
Tensor parameter(std::string name, const Tensor& value, Caller at = Caller());

/// The same, with requires_grad() false. Only such a parameter may be bfloat16 or float16.
Tensor frozen_parameter(std::string name, const Tensor& value, Caller at = Caller());

/// The same for state that is saved with a model but not trained, such as a running mean.
Tensor buffer(std::string name, const Tensor& value);

}  // namespace weft
