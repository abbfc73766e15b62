// Place names, and moving values between places.

#include <map>
#include <mutex>
#include <ostream>

#include "runtime/autograd/record_graph.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/cell.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/network.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {

const std::string& Place::node() const {
  static const std::string home = "home";
  return host_ ? host_->name() : home;
}

std::string to_string(const Place& place) {
  return place.device() == cpu() ? place.node() : place.node() + "/" + to_string(place.device());
}

std::ostream& operator<<(std::ostream& out, const Place& place) {
  return out << to_string(place);
}

namespace detail {
namespace {

Array host_array(const Value& value) {
  if (value.recording != 0) throw Error("a traced tensor has no value");
  if (value.place.is_home()) return download(value.array, home_backend(value.place.device()));
  return value.place.host()->network().get(value.place, value.id, value.array.spec);
}

}  // namespace

Id next_id() {
  static std::atomic<Id> last{0};
  return ++last;
}

Value::~Value() {
  if (!place.is_home()) place.host()->network().release(place, id);
}

ValueRef remote_value(const Spec& spec, const Place& place) {
  return std::make_shared<const Value>(Array{spec, {}}, place, next_id());
}

kernels::Backend& home_backend(Device device) {
  if (device == cpu()) return kernels::cpu_backend();
  static std::mutex mutex;
  // Never destroyed, since tensors with static lifetime may still use them.
  static auto* const opened = new std::map<Device, std::shared_ptr<kernels::Backend>>;
  const std::scoped_lock lock(mutex);
  auto& backend = (*opened)[device];
  if (!backend) backend = kernels::open_backend(device);
  return *backend;
}

bool is_lost(const Place& place) {
  return !place.is_home() && place.host()->network().is_lost(place);
}

void require_not_lost(const std::string& name, const Tensor& entry) {
  if (!is_lost(entry.place())) return;
  throw Error(entry.place().node() + " was lost, and \"" + printable(name) +
              "\" with it. A state_dict() stays on its nodes, so save it to a file");
}

ValueRef move_value(const ValueRef& value, const Place& to) {
  const Place& from = value->place;
  if (from == to) return value;
  if (to.is_home()) {
    kernels::Backend& backend = home_backend(to.device());
    return std::make_shared<const Value>(upload(host_array(*value), backend), to);
  }
  Network& network = to.host()->network();
  const Spec& spec = value->array.spec;
  ValueRef copy = remote_value(spec, to);
  if (from.is_home()) {
    network.put(to, copy->id, host_array(*value));
  } else if (&from.host()->network() == &network) {
    network.move(from, value->id, spec, to, copy->id);
  } else {
    throw Error(from.node() + " and " + to.node() + " belong to different clusters");
  }
  return copy;
}

Array fetch(const Tensor& tensor, Caller at) {
  const Cell& cell = *tensor.cell();
  // Reading a parameter is refused too: its value changes, but the plan would keep one branch.
  if (context().recorder != nullptr && (cell.value->recording != 0 || cell.leaf)) {
    fail(
        "a value cannot be read while a plan is traced, since the plan would keep this one "
        "outcome; compute with it as a tensor, for example with weft::where",
        at);
  }
  try {
    return host_array(*cell.value);
  } catch (const Error& error) {
    fail(std::string("cannot read a tensor: ") + error.what(), at);
  }
}

}  // namespace detail

Tensor Tensor::to(const Place& place, Caller at) const {
  if (place == this->place()) return *this;
  if (detail::context().recorder != nullptr) {
    detail::fail("a plan runs in one place, so a tensor cannot move while it is traced", at);
  }
  Tensor copy;
  try {
    copy = detail::handle_to(detail::move_value(cell_->value, place));
  } catch (const Error& error) {
    detail::fail("cannot move a tensor from " + to_string(this->place()) + " to " +
                     to_string(place) + ": " + error.what(),
                 at);
  }
  detail::record({Op::receive, {*this}, {}, place, at}, {&copy, 1});
  return copy;
}

}  // namespace weft
