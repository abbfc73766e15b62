#pragma once

// How reports, logs and metrics name a parameter. Thread-safe.

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "runtime/tensor/cell.hpp"

namespace weft::detail {

/// The outermost module that holds a parameter, which distinguishes parameters with the same name.
/// A parameter in no module gets its own Owner once its name is ambiguous.
struct Owner {
  explicit Owner(bool of_module = true);
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner();

  /// For Source::model. Numbers are reused, so short-lived modules do not grow the usage log.
  std::uint32_t number() const { return number_; }

  /// Records the module's type, and the line that made it or else that of its first call.
  void note(const std::type_info& type, const SourceRef& made, const SourceRef& call);
  bool is_called() const { return is_called_; }

  /// The line that note() recorded, or else `otherwise`.
  SourceRef line(const SourceRef& otherwise) const;
  /// "Linear@main.cpp:12", with "#2" and so on if another live Owner has the same title. The title
  /// never changes once it is chosen.
  std::string title(const SourceRef& otherwise) const;

  const bool is_module;
  std::atomic<bool> is_destroyed = false;  ///< Whether the module's destructor has run.

 private:
  std::uint32_t number_;
  std::atomic<bool> is_called_ = false;
  const std::type_info* type_ = nullptr;
  SourceRef line_;
  mutable std::string title_;
};

/// Whether a module has registered the parameter or buffer.
bool is_in_module(const Leaf& leaf);
/// Whether the parameter's module ran inside another module without being registered there, and has
/// since been destroyed. That is so for a layer that is a local variable of forward().
bool is_of_temporary_layer(const Leaf& leaf);

/// The parameters' names, changed where needed so that no two on one node are the same: such a name
/// starts with its owner's title, as in "Linear@main.cpp:12/weight".
std::vector<std::string> unique_names(std::span<const Cell* const> parameters);

/// A name from unique_names(), taken apart again.
struct NameParts {
  explicit NameParts(std::string_view name);

  std::string_view title;  ///< Empty if the name was not ambiguous.
  std::string_view plain;
};

/// Fills in `missing.model` and `missing.cell`, and `missing.location` if that has no line yet.
void identify(MissingGradient& missing, const std::shared_ptr<Cell>& parameter);

}  // namespace weft::detail
