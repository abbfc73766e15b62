#pragma once

// The flags that several commands share.

#include <CLI/CLI.hpp>
#include <functional>
#include <optional>
#include <string>
#include <weft/job.hpp>
#include <weft/launch.hpp>

namespace weft::cli {

/// An empty argument is most likely an unset shell variable.
std::string refuse_empty(const std::string& text);

/// Adds an argument whose text is stored in `target` without parsing. It must not be empty.
template <class Target>
CLI::Option* add_text(CLI::App& command, const std::string& name, const std::string& kind,
                      Target& target, const std::string& help) {
  const std::function<void(const std::string&)> store = [&target](const std::string& text) {
    target = text;
  };
  return command.add_option_function(name, store, help)->type_name(kind)->check(refuse_empty);
}

void add_device(CLI::App& command, std::optional<Device>& target, const std::string& help);
/// `format` must live as long as the command's callback.
void add_format(CLI::App& command, FileFormat& format);
void add_security(CLI::App& command, TlsFiles& tls, bool& insecure);
/// --set and --unset.
void add_overrides(CLI::App& command, JobOverrides& overrides);
void add_monitoring(CLI::App& command, Monitoring& monitoring);
/// The flags with which the ranks of a launcher meet. `usual` names the default folder.
void add_rendezvous(CLI::App& command, LaunchOptions& launch, const std::string& usual);

}  // namespace weft::cli
