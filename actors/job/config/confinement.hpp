#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace weft::job {

class Setting;

/// The rules for reading a job that someone else has sent. docs/serve.md describes them.
struct Confinement {
  /// The job file's name on its author's machine. Errors give it, with the line.
  std::string file_name;
  /// The file that a key stands for. Setting::path returns this, and never makes a path of the
  /// key's text. It throws to refuse the key.
  std::function<std::filesystem::path(const Setting& key)> find_file;
  /// The most bytes that the model's weights may have.
  std::uint64_t max_model_bytes = 0;
  /// The title of the run's report, such as "job 7: heart".
  std::string title;
};

}  // namespace weft::job
