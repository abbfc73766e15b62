#include "actors/job/config/array_files.hpp"

#include <fmt/core.h>

namespace weft::job {

NamedFiles read_array_files(const Setting& keys, const std::string& kind) {
  const Setting key = keys[kind];
  if (key.is_list()) key.fail(R"(must be one file, or a table such as { ids = "ids.npy" })");
  if (!key.is_table()) return {{kind, key.path()}};
  NamedFiles files;
  for (const auto& [name, file] : key.entries()) {
    if (name.empty() || name.size() > Dataset::max_name_bytes) {
      file.fail(fmt::format("must have a name of 1 to {} bytes", Dataset::max_name_bytes));
    }
    files.emplace(name, file.path());
  }
  if (files.empty() || files.size() > Dataset::max_tensors) {
    key.fail(fmt::format("must name 1 to {} files", Dataset::max_tensors));
  }
  return files;
}

std::string array_files_to_toml(const std::string& kind, const NamedFiles& files) {
  std::string entries;
  for (const auto& [name, file] : files) {
    entries += fmt::format("{}{} = {}", entries.empty() ? "" : ", ", to_toml(name),
                           to_toml(std::filesystem::absolute(file).string()));
  }
  return files.empty() ? "" : fmt::format("{} = {{ {} }}\n", kind, entries);
}

std::string list_paths(const NamedFiles& files) {
  std::string list;
  for (const auto& [name, file] : files) list += (list.empty() ? "" : ", ") + file.string();
  return list;
}

}  // namespace weft::job
