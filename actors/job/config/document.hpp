#pragma once

// The parsed TOML behind a Setting. Only settings.cpp and overrides.cpp include this.

#include <toml++/toml.h>

#include <functional>
#include <map>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// Where a value comes from, if that is not its place in the document's own text.
struct Origin {
  std::string location;  ///< For errors: "--set seed=1", or "job.toml:30" in a sweep.
  bool is_flag = false;
  std::filesystem::path folder;  ///< Where its relative paths start.
  int line = 0;                  ///< Of the value that it replaced, or else of its table.
};

struct Document {
  std::string text;
  std::filesystem::path file;
  bool is_file = true;
  std::filesystem::path folder;  ///< Where relative paths start.
  std::shared_ptr<const Confinement> confinement;
  toml::table top;
  std::map<const toml::node*, std::any> objects;
  std::map<std::string, Origin> origins;  ///< By Setting::name. A value inherits its table's.
  /// What has been done to `top`. A copy of a toml::table has no line numbers, so a document is
  /// copied by parsing its text again and repeating these.
  std::vector<std::function<void(Document&)>> edits;
};

struct Setting::Node {
  std::shared_ptr<Document> document;
  const toml::node* value;
  std::string name;  ///< Such as "model.layers[2].out". Empty at the top.
  const Origin* origin = nullptr;

  Setting child(const toml::node& inner, std::string inner_name) const {
    const auto own = document->origins.find(inner_name);
    const Origin* from = own != document->origins.end() ? &own->second : origin;
    return Setting(std::make_shared<Node>(Node{document, &inner, std::move(inner_name), from}));
  }
  Setting member(std::string_view key, const toml::node& inner) const {
    return child(inner, name.empty() ? std::string(key) : name + '.' + std::string(key));
  }
};

/// Throws if the text is too large for a TOML file. `name` is for the error.
void check_toml_limits(std::string_view text, const std::string& name);

/// Whether the setting `name` is inside the table or the list `outer`.
inline bool is_inside(std::string_view name, std::string_view outer) {
  return name.size() > outer.size() && name.starts_with(outer) &&
         (name[outer.size()] == '.' || name[outer.size()] == '[');
}

}  // namespace weft::job
