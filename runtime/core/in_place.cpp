// Ops that change a tensor in place.

#include <fmt/core.h>

#include <weft/interceptor.hpp>
#include <weft/ops.hpp>

#include "runtime/autograd/gradients.hpp"
#include "runtime/core/access.hpp"
#include "runtime/core/recorder.hpp"

namespace weft {

using namespace detail;

Tensor& Tensor::assign(const Operand& value) & {
  const Frame frame(value.at);
  Cell& target = *cell();
  Context& here = context();
  if (target.is_trainable() && here.recording && !here.untracked) {
    fail(fmt::format("the parameter {} can be changed in place only under NoGrad", name()),
         value.at);
  }
  const auto* given = std::get_if<Tensor>(&value.value);
  Tensor source = given != nullptr ? *given : full(shape(), value, dtype(), place());
  if (here.recorder == nullptr && source.place() != place()) {
    fail(fmt::format("a tensor on {} cannot take a value that is on {}; move it with to()",
                     to_string(place()), to_string(source.place())),
         value.at);
  }
  if (is_floating(source.dtype()) && !is_floating(dtype())) {
    fail(fmt::format("a tensor of {} cannot take a value of {} in place", to_string(dtype()),
                     to_string(source.dtype())),
         value.at);
  }
  source = source.to(dtype());
  if (source.shape() != shape()) source = broadcast_to(source, shape());
  // An op, even one that does nothing, is what tells backward and a trace about the copy.
  if (target.leaf) {
    if (source.requires_grad() || here.recorder != nullptr) source = detach(source);
  } else if (source.cell_->leaf || (source.requires_grad() && !here.recording)) {
    source = dispatch({Op::reshape, {source}, {shape()}})[0];
  }
  if (here.recorder != nullptr && !here.recorder->owns(*target.value)) {
    here.recorder->will_assign(*this, value.at);
  }
  target.value = source.cell_->value;
  if (!target.leaf) target.history = source.cell_->history;
  note_change(target);
  return *this;
}

Tensor& Tensor::operator+=(const Operand& value) & {
  return assign({Operand(*this, value.at) + value, value.at});
}

Tensor& Tensor::operator-=(const Operand& value) & {
  return assign({Operand(*this, value.at) - value, value.at});
}

Tensor& Tensor::operator*=(const Operand& value) & {
  return assign({Operand(*this, value.at) * value, value.at});
}

Tensor& Tensor::operator/=(const Operand& value) & {
  return assign({Operand(*this, value.at) / value, value.at});
}

}  // namespace weft
