#include "runtime/autograd/tracking.hpp"

#include <mutex>
#include <tuple>
#include <vector>

#include "runtime/autograd/function.hpp"

namespace weft::detail {
namespace {

struct FunctionList {
  std::mutex mutex;
  Function* first = nullptr;
  Function* last = nullptr;
};

// Never destroyed, since a tensor with static lifetime may outlive it.
FunctionList& all_functions() {
  static auto* const list = new FunctionList;
  return *list;
}

}  // namespace

bool ByOrigin::operator()(const OriginRef& a, const OriginRef& b) const {
  const auto key = [](const Origin& o) {
    const Source& source = *o.source;
    return std::tie(source.line, o.op, source.module, source.file, o.node, o.reader, source.model);
  };
  return a != b && key(*a) < key(*b);
}

std::string_view label(Op op) {
  return op == Op::receive ? "move" : to_string(op);
}

std::string_view label(const Origin& origin) {
  return origin.reader.empty() ? label(origin.op) : origin.reader;
}

Tracking::~Tracking() {
  if (status) status->destroyed = true;
}

void enlist(Function& function) {
  FunctionList& list = all_functions();
  const std::scoped_lock lock(list.mutex);
  function.tracking.listed = true;
  function.tracking.previous = list.last;
  (list.last != nullptr ? list.last->tracking.next : list.first) = &function;
  list.last = &function;
}

void delist(Function& function) {
  const Tracking& tracking = function.tracking;
  if (!tracking.listed) return;
  FunctionList& list = all_functions();
  const std::scoped_lock lock(list.mutex);
  (tracking.previous != nullptr ? tracking.previous->tracking.next : list.first) = tracking.next;
  (tracking.next != nullptr ? tracking.next->tracking.previous : list.last) = tracking.previous;
}

void for_all_functions(const std::function<void(std::span<Function* const>)>& examine) {
  FunctionList& list = all_functions();
  const std::scoped_lock lock(list.mutex);
  std::vector<Function*> functions;
  for (Function* function = list.first; function != nullptr; function = function->tracking.next) {
    function->tracking.position = functions.size();
    functions.push_back(function);
  }
  examine(functions);
}

}  // namespace weft::detail
