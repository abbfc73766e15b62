#include "runtime/autograd/parameter_names.hpp"

#include <cxxabi.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <set>
#include <tuple>

namespace weft::detail {
namespace {

/// The numbers and titles that are in use. Its mutex also guards each Owner, and Leaf::owner.
struct Registry {
  std::recursive_mutex mutex;
  std::uint32_t last_number = 0;
  std::vector<std::uint32_t> free_numbers;
  std::set<std::string> titles;
};

// Never destroyed, since a module with static lifetime may outlive it.
Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

/// A type's name without its namespaces and template arguments.
std::string short_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> full(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  std::string name;
  int depth = 0;
  for (const char c : std::string_view(full ? full.get() : type.name())) {
    if (c == '<') ++depth;
    if (depth == 0) name += c;
    if (c == '>') --depth;
  }
  return name.substr(name.rfind(':') + 1);
}

std::string title_of(Leaf& leaf) {
  const std::scoped_lock lock(registry().mutex);
  if (!leaf.owner) leaf.owner = std::make_shared<const Owner>(false);
  return leaf.owner->title(leaf.declared);
}

}  // namespace

Owner::Owner(bool of_module) : is_module(of_module) {
  Registry& all = registry();
  const std::scoped_lock lock(all.mutex);
  if (all.free_numbers.empty()) all.free_numbers.push_back(++all.last_number);
  number_ = all.free_numbers.back();
  all.free_numbers.pop_back();
}

Owner::~Owner() {
  Registry& all = registry();
  const std::scoped_lock lock(all.mutex);
  all.free_numbers.push_back(number_);
  all.titles.erase(title_);
}

void Owner::note(const std::type_info& type, const SourceRef& made, const SourceRef& call) {
  const std::scoped_lock lock(registry().mutex);
  type_ = &type;
  if (!line_ || line_->file.empty()) line_ = made ? made : call;
  if (call) is_called_ = true;
}

SourceRef Owner::line(const SourceRef& otherwise) const {
  const std::scoped_lock lock(registry().mutex);
  return line_ && !line_->file.empty() ? line_ : otherwise;
}

std::string Owner::title(const SourceRef& otherwise) const {
  const std::scoped_lock lock(registry().mutex);
  if (!title_.empty()) return title_;
  const SourceRef at = line(otherwise);
  const std::string unknown = is_module ? "Module" : "parameter";
  const std::string first =
      fmt::format("{}@{}", type_ != nullptr ? short_name(*type_) : unknown,
                  at->file.empty() ? "unknown" : fmt::format("{}:{}", at->file, at->line));
  title_ = first;
  for (int i = 2; !registry().titles.insert(title_).second; ++i) {
    title_ = fmt::format("{}#{}", first, i);
  }
  return title_;
}

bool is_in_module(const Leaf& leaf) {
  const std::scoped_lock lock(registry().mutex);
  return leaf.owner && leaf.owner->is_module;
}

bool is_of_temporary_layer(const Leaf& leaf) {
  if (!leaf.unregistered) return false;
  const std::scoped_lock lock(registry().mutex);
  return leaf.owner && leaf.owner->is_destroyed;
}

std::vector<std::string> unique_names(std::span<const Cell* const> parameters) {
  std::vector<std::string> names;
  names.reserve(parameters.size());
  for (const Cell* cell : parameters) names.push_back(cell->leaf->name);

  const auto key = [&](std::size_t i) {
    return std::tie(names[i], parameters[i]->value->place.node());
  };
  std::vector<std::size_t> order(names.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, key);
  std::vector<std::size_t> renamed;
  for (std::size_t k = 0; k < order.size(); ++k) {
    const auto same = [&](std::size_t other) { return key(order[other]) == key(order[k]); };
    if ((k > 0 && same(k - 1)) || (k + 1 < order.size() && same(k + 1)))
      renamed.push_back(order[k]);
  }
  // Equal titles are numbered in the order in which the parameters were made.
  std::ranges::sort(renamed, {}, [&](std::size_t i) { return parameters[i]->leaf->serial; });
  for (const std::size_t i : renamed) names[i] = title_of(*parameters[i]->leaf) + '/' + names[i];
  return names;
}

NameParts::NameParts(std::string_view name) : plain(name) {
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos || name.find('@') > slash) return;
  title = name.substr(0, slash);
  plain = name.substr(slash + 1);
}

void identify(MissingGradient& missing, const std::shared_ptr<Cell>& parameter) {
  missing.cell = parameter;
  Leaf& leaf = *parameter->leaf;
  if (missing.location.file.empty()) missing.location = *leaf.declared;
  if (!is_in_module(leaf)) return;
  missing.model = title_of(leaf);
  missing.depth_in_layer = leaf.depth_in_layer;
  if (missing.location.file.empty()) missing.location = *leaf.owner->line(leaf.declared);
}

}  // namespace weft::detail
