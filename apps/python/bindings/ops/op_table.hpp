#pragma once

// Binds an op in one line:
//
//     ops.method("softmax", softmax, "dim"_a);    // weft.softmax(input, dim), and x.softmax(dim)
//     ops.function("linear", linear, "input"_a, "weight"_a, "bias"_a = nb::none());
//
// The op is a function of the library, whose last parameter may be its Caller, or a lambda without
// captures. It runs inside a CallScope. Ops with the same signature share their compiled code.

#include <tuple>
#include <weft/ops.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {

class OpTable {
 public:
  OpTable(nb::module_& module, TensorClass& tensor) : module_(module), tensor_(tensor) {}

  /// A function of `weft`.
  template <class Op, class... Extra>
  void function(const char* name, Op op, const Extra&... extra) {
    module_.def(name, in_call(+op), extra...);
  }

  /// A method of Tensor. `extra` starts at the second parameter.
  template <class Op, class... Extra>
  void only_method(const char* name, Op op, const Extra&... extra) {
    tensor_.def(name, in_call(+op), extra...);
  }

  /// Both. The function's first parameter is named `input`.
  template <class Op, class... Extra>
  void method(const char* name, Op op, const Extra&... extra) {
    function(name, +op, "input"_a, extra...);
    only_method(name, +op, extra...);
  }

  TensorClass& tensor() { return tensor_; }
  nb::module_& module() { return module_; }

 private:
  template <class Result, class... Args, std::size_t... first>
  static auto without_caller(Result (*op)(Args...), std::index_sequence<first...> /*indices*/) {
    return [op](const std::tuple_element_t<first, std::tuple<Args...>>&... args) {
      const CallScope call;
      return op(args..., Caller());
    };
  }

  template <class Result, class... Args>
  static auto in_call(Result (*op)(Args...)) {
    if constexpr ((std::same_as<Args, Caller> || ...)) {
      return without_caller(op, std::make_index_sequence<sizeof...(Args) - 1>());
    } else {
      return [op](Args... args) {
        const CallScope call;
        return op(args...);
      };
    }
  }

  nb::module_& module_;
  TensorClass& tensor_;
};

// Short names for the parameters of lambdas.
using In = const Tensor&;
using MaybeIn = const std::optional<Tensor>&;
using Value = const Operand&;
using Int = std::int64_t;
using MaybeInts = const std::optional<Ints>&;

/// The position of `value` in `choices`. Throws if it is not there.
std::size_t choose(std::string_view argument, std::string_view value,
                   std::initializer_list<std::string_view> choices);

void bind_creation(OpTable& ops);
void bind_elementwise(OpTable& ops);
void bind_layout(OpTable& ops);
void bind_index_ops(OpTable& ops);
void bind_reductions(OpTable& ops);
void bind_layers(OpTable& ops);
void bind_losses(OpTable& ops);

}  // namespace weft::python
