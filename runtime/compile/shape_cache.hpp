#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/ir/array.hpp"

namespace weft::detail {

/// A least-recently-used cache of compiled programs, keyed by the specs of their inputs.
/// `Entry::size()` must return the entry's number of operations. Not thread-safe.
template <class Entry>
class ShapeCache {
 public:
  /// The limit on the operations of all entries, each of which takes about a kilobyte. The two
  /// newest entries stay whatever their size, since an epoch has a full batch and a short one.
  static constexpr std::size_t max_operations = 65'536;
  static constexpr std::size_t default_max_entries = 256;

  explicit ShapeCache(std::size_t max_entries = default_max_entries) : max_entries_(max_entries) {}

  /// Returns the entry for these inputs, and calls `make` to create it if there is none. `kind`
  /// tells apart the programs that share the cache.
  template <class Make>
  std::shared_ptr<Entry> get(int kind, std::vector<Spec> inputs, const Make& make) {
    const auto found = std::ranges::find_if(
        items_, [&](const Item& item) { return item.kind == kind && item.inputs == inputs; });
    if (found != items_.end()) {
      items_.splice(items_.begin(), items_, found);
      return found->entry;
    }
    auto entry = std::make_shared<Entry>(make());
    items_.push_front({kind, std::move(inputs), entry});
    operations_ += entry->size();
    while (items_.size() > max_entries_ || (operations_ > max_operations && items_.size() > 2)) {
      operations_ -= items_.back().entry->size();
      items_.pop_back();
    }
    return entry;
  }

  std::size_t size() const { return items_.size(); }

 private:
  struct Item {
    int kind;
    std::vector<Spec> inputs;
    std::shared_ptr<Entry> entry;
  };

  std::size_t max_entries_;
  std::size_t operations_ = 0;
  std::list<Item> items_;  ///< The one used last comes first.
};

}  // namespace weft::detail
