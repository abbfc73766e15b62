#include "apps/cli/flags.hpp"

#include "apps/cli/console.hpp"

namespace weft::cli {

std::string refuse_empty(const std::string& text) {
  return text.empty() ? "must not be empty" : "";
}

void add_device(CLI::App& command, std::optional<Device>& target, const std::string& help) {
  const std::function<void(const std::string&)> store = [&target](const std::string& text) {
    try {
      target = parse_device(text);
    } catch (const Error& error) {
      throw CLI::ValidationError("--device", error.what());
    }
  };
  command.add_option_function("--device", store, help)->type_name("cpu|cuda[:N]");
}

void add_format(CLI::App& command, FileFormat& format) {
  add_text(command, "--encoding", "NAME", format.encoding, "Of a table or text (default: UTF-8)");
  const auto add_mark = [&](const std::string& name, std::optional<char>& mark) {
    const std::function<void(const std::string&)> store = [&mark](const std::string& text) {
      mark = text[0];
    };
    return command.add_option_function(name, store, "Of a table, if Weft cannot detect it")
        ->type_name("CHARACTER")
        ->check([](const std::string& text) {
          return text.size() == 1 ? "" : "must be one character";
        });
  };
  add_mark("--delimiter", format.delimiter);
  add_mark("--decimal", format.decimal)->check([](const std::string& text) {
    return text == "." || text == "," ? "" : "must be a point or a comma";
  });
  command.add_option("--header", format.header, "Whether the first row names the columns")
      ->type_name("true|false");
  command.add_option("--quotes", format.quotes, "Whether a cell may be in quotes (default: true)")
      ->type_name("true|false");
  command.add_option("--skip", format.skip, "Lines above the table")->type_name("N");
  add_text(command, "--column", "COLUMN", format.column, "Of a table: the images or the text");
  add_text(command, "--folder", "DIR", format.folder, "Where they are (default: with the list)");
}

void add_security(CLI::App& command, TlsFiles& tls, bool& insecure) {
  add_text(command, "--tls-ca", "FILE", tls.ca, "The authorities to trust");
  add_text(command, "--tls-cert", "FILE", tls.cert, "This end's certificate");
  add_text(command, "--tls-key", "FILE", tls.key, "Its key");
  add_text(command, "--tls-crl", "FILE", tls.crl, "The authorities' revocation lists");
  command.add_flag_callback(
      "--insecure", [&insecure] { insecure = true; }, "Allow links in the clear off loopback");
}

void add_overrides(CLI::App& command, JobOverrides& overrides) {
  // Each use is stored as it comes, so that CLI11 does not read brackets or commas as a list.
  const auto add = [&](const char* name, const char* kind, std::vector<std::string>& target,
                       const char* help) {
    const std::function<void(const std::string&)> store = [&target](const std::string& text) {
      target.push_back(text);
    };
    command.add_option_function(name, store, help)
        ->type_name(kind)
        ->check(refuse_empty)
        ->trigger_on_parse();
  };
  add("--set", "KEY=VALUE", overrides.set, "Override a key of the job; repeatable");
  add("--unset", "KEY", overrides.unset, "Remove a key of the job; repeatable");
}

void add_monitoring(CLI::App& command, Monitoring& monitoring) {
  add_text(command, "--metrics", "HOST:PORT", monitoring.metrics, "Serve Prometheus metrics there");
  command.add_flag("--metrics-public", monitoring.is_public,
                   "Allow a metrics address off loopback");
  const std::function<void(const std::string&)> store = [&monitoring](const std::string& format) {
    monitoring.logs_json = format == "json";
    if (format == "json") log_as_json();
  };
  command.add_option_function("--log-format", store, "Of standard error (default: text)")
      ->type_name("text|json")
      ->check(CLI::IsMember({"text", "json"}).description(""));
}

void add_rendezvous(CLI::App& command, LaunchOptions& launch, const std::string& usual) {
  add_text(command, "--rendezvous", "DIR|HOST:PORT", launch.rendezvous,
           "Where a launcher's ranks meet (default: " + usual + ")");
  add_text(command, "--interface", "NAME", launch.network_interface,
           "Rank 0's network interface, such as ib0 (default: any)");
  const std::function<void(const double&)> store = [&launch](double seconds) {
    if (!(seconds > 0 && seconds <= 1e9)) {
      throw CLI::ValidationError("--launch-timeout", "must be above 0, and at most 1e9");
    }
    launch.timeout =
        std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
  };
  command
      .add_option_function("--launch-timeout", store,
                           "How long ranks wait for each other (default: 300)")
      ->type_name("SECONDS");
}

}  // namespace weft::cli
