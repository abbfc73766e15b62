#include "actors/job/run/model_inputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/job/common/text.hpp"

namespace weft::job {

bool is_npy(const std::filesystem::path& file) {
  const std::string name = lower_case(file.string());
  return name.ends_with(".npy") || name.ends_with(".npy.gz");
}

bool is_table(const std::filesystem::path& file) {
  const std::string extension = lower_case(file.extension().string());
  return extension == ".csv" || extension == ".tsv";
}

std::string port_names(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + quote(port.name);
  return names;
}

NamedFiles files_by_port(const std::vector<std::string>& arguments, const std::vector<Port>& ports,
                         std::string_view role) {
  NamedFiles files;
  for (const std::string& argument : arguments) {
    const auto port = std::ranges::find_if(
        ports, [&](const Port& own) { return argument.starts_with(own.name + '='); });
    if (port == ports.end()) {
      if (arguments.size() == 1) return {{"", argument}};
      throw Error(fmt::format("{} must be NAME=FILE, with the name of one of the model's {}s: {}",
                              quote(argument), role, port_names(ports)));
    }
    if (!files.emplace(port->name, argument.substr(port->name.size() + 1)).second) {
      throw Error(fmt::format("the {} {} is given twice", role, quote(port->name)));
    }
  }
  if (files.empty()) throw Error(fmt::format("no file is given for the model's {}", role));
  return files;
}

NamedFiles input_files(const std::vector<std::string>& arguments, const Plan& model,
                       const ModelInfo& info) {
  const std::vector<Port> ports = model.inputs();
  NamedFiles inputs = files_by_port(arguments, ports, "input");
  // A tokenizer makes all the model's inputs of one file.
  const bool is_raw = info.preparation && inputs.contains("") && !is_npy(inputs.at(""));
  if (inputs.size() != ports.size() && !is_raw) {
    throw Error(fmt::format("the model takes {}; give NAME=FILE for each", port_names(ports)));
  }
  return inputs.contains("") ? NamedFiles{{"features", inputs.at("")}} : inputs;
}

}  // namespace weft::job
