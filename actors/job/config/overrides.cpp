// Copies of a TOML document with some keys changed, for --set, --unset and sweeps.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/document.hpp"
#include "actors/job/config/key_path.hpp"

namespace weft::job {
namespace {

/// A key whose value may be short for a table: `strategy = "fedadam"` is `{ type = "fedadam" }`.
struct Shorthand {
  std::string_view key;
  std::string_view inner;  ///< Empty if `true` stands for an empty table.
};

constexpr std::array shorthands{
    Shorthand{"strategy", "type"},
    Shorthand{"compression", "type"},
    Shorthand{"partition", "type"},
    Shorthand{"table", "file"},
    Shorthand{"text", "file"},
    Shorthand{"images", "file"},
    Shorthand{"early_stopping", "rounds"},
    Shorthand{"secure_aggregation", ""},
};

/// Replaces the value of `key` by the table that it is short for, if any.
void expand_shorthand(toml::table& table, const std::string& key) {
  const auto* const shorthand = std::ranges::find(shorthands, key, &Shorthand::key);
  toml::node& value = *table.get(key);
  if (shorthand == shorthands.end() || value.is_table() || value.is_array()) return;
  toml::table whole;
  if (!shorthand->inner.empty()) {
    value.visit([&](auto& typed) { whole.insert(shorthand->inner, std::move(typed)); });
  }
  table.insert_or_assign(key, std::move(whole));
}

/// Walks down a document along a key, and changes the value at its end.
class KeyEditor {
 public:
  KeyEditor(Document& document, Origin origin)
      : document_(document), origin_(std::move(origin)), at_(&document.top) {}

  /// A null `value` removes the key.
  void apply(const KeyPath& path, const toml::node* value) {
    for (std::size_t i = 0; i < path.size(); ++i) {
      const bool is_last = i + 1 == path.size();
      if (const auto* key = std::get_if<std::string>(&path[i])) {
        step_into(*key, is_last, value);
      } else {
        step_into(std::get<std::int64_t>(path[i]), is_last, value);
      }
    }
  }

 private:
  void step_into(const std::string& key, bool is_last, const toml::node* value) {
    toml::table* table = at_->as_table();
    if (table == nullptr) {
      throw Error(fmt::format("{} is {}, so it has no key {}", name_,
                              at_->is_array() ? "a list" : "not a table", quote(key)));
    }
    name_ += (name_.empty() ? "" : ".") + key;
    const toml::node* old = table->get(key);
    if (old == nullptr && value == nullptr) throw Error("the job has no key " + printable(name_));
    if (old != nullptr) note_line(*old);
    if (is_last || old == nullptr) take_over(old);
    if (is_last && value == nullptr) {
      table->erase(key);
    } else if (is_last) {
      value->visit([&](const auto& typed) { table->insert_or_assign(key, typed); });
    } else if (old == nullptr) {
      table->insert(key, toml::table());
    } else if (value != nullptr) {
      expand_shorthand(*table, key);
    }
    at_ = table->get(key);
  }

  void step_into(std::int64_t position, bool is_last, const toml::node* value) {
    toml::array* list = at_->as_array();
    if (list == nullptr) throw Error(printable(name_) + " is not a list");
    const auto size = static_cast<std::int64_t>(list->size());
    const std::int64_t index = position < 0 ? position + size : position;
    const bool appends = index == size && is_last && value != nullptr;
    if (index < 0 || (index >= size && !appends)) {
      throw Error(
          fmt::format("{} has {}, counted from 0", printable(name_), counted(size, "item")));
    }
    name_ += fmt::format("[{}]", index);
    at_ = list->get(static_cast<std::size_t>(index));
    if (at_ != nullptr) note_line(*at_);
    if (!is_last) return;
    if (value != nullptr) take_over(at_);
    if (!appends) list->erase(list->cbegin() + index);
    if (value == nullptr) return;
    value->visit([&](const auto& typed) { list->insert(list->cbegin() + index, typed); });
  }

  void note_line(const toml::node& value) {
    if (value.source().begin.line > 0) origin_.line = static_cast<int>(value.source().begin.line);
  }

  /// Records that the current key now comes from this change, in place of `old`.
  void take_over(const toml::node* old) {
    if (old != nullptr) forget_objects(*old);
    std::erase_if(document_.origins, [&](const auto& one) { return is_inside(one.first, name_); });
    document_.origins[name_] = origin_;
  }

  /// A new value may get the address of an old one.
  void forget_objects(const toml::node& value) {
    document_.objects.erase(&value);
    if (document_.objects.empty() || !value.is_table()) return;
    for (const auto& [key, inner] : *value.as_table()) forget_objects(inner);
  }

  Document& document_;
  Origin origin_;
  toml::node* at_;
  std::string name_;
};

/// A table with the one key "value". Text that is no TOML value stands for itself.
toml::table parse_flag_value(std::string_view text) {
  check_toml_limits(text, "the value");
  try {
    toml::table parsed = toml::parse(fmt::format("value = {}", text));
    const toml::node& value = *parsed.get("value");
    const bool is_moment = value.is_date() || value.is_time() || value.is_date_time();
    if (parsed.size() == 1 && !is_moment) return parsed;
  } catch (const toml::parse_error& error) {
    if (text.find_first_of("[{\"'") == 0) {
      throw Error(
          printable(fmt::format("the value is not valid TOML: {}; in a list or a table, text needs "
                                "quotes that reach Weft",
                                error.description())));
    }
  }
  toml::table plain;
  plain.insert("value", std::string(text));
  return plain;
}

std::string flag_text(std::string_view flag, std::string_view argument) {
  constexpr std::size_t longest = 200;
  return printable(fmt::format("{} {}{}", flag, argument.substr(0, longest),
                               argument.size() > longest ? "..." : ""));
}

}  // namespace

Setting Setting::with_overrides(const std::vector<std::string>& set,
                                const std::vector<std::string>& unset) const {
  if (set.empty() && unset.empty()) return *this;
  const auto value_of = [](const std::string& flag, std::string_view text) {
    const auto document = std::make_shared<Document>(Document{.top = parse_flag_value(text)});
    document->origins["value"] = {flag, true, std::filesystem::current_path()};
    return Setting(std::make_shared<Node>(Node{document, &document->top, ""}))["value"];
  };
  std::vector<Change> changes;
  changes.reserve(unset.size() + set.size());
  for (const std::string& key : unset) {
    changes.push_back({key, std::nullopt, value_of(flag_text("--unset", key), "false")});
  }
  for (const std::string& assignment : set) {
    const std::string flag = flag_text("--set", assignment);
    in_context(flag, [&] {
      const auto [key, text] = split_assignment(assignment);
      const Setting value = value_of(flag, text);
      changes.push_back({std::string(key), value, value});
    });
  }
  return with_changes(changes);
}

Setting Setting::with_changes(const std::vector<Change>& changes) const {
  const Document& old = *node_->document;
  const Setting copy = read(old.text, old.file, old.is_file);
  Document& document = *copy.node_->document;
  document.folder = old.folder;
  document.confinement = old.confinement;
  document.edits = old.edits;
  for (const Change& change : changes) {
    const Node& from = *change.value.value_or(change.source).node_;
    const Origin origin{change.value.value_or(change.source).location(),
                        from.origin != nullptr && from.origin->is_flag,
                        from.origin != nullptr ? from.origin->folder : from.document->folder};
    document.edits.emplace_back([change, origin](Document& edited) {
      in_context(change.source.location(), [&] {
        KeyEditor(edited, origin)
            .apply(parse_key(change.key), change.value ? change.value->node_->value : nullptr);
      });
    });
  }
  for (const auto& edit : document.edits) edit(document);
  return copy;
}

}  // namespace weft::job
