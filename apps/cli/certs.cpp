#include <fmt/format.h>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"

namespace weft::cli {
namespace {

void show(const std::vector<IssuedCertificate>& certificates) {
  Rows rows{{"name", "role", "serial", "expires", ""}};
  for (const auto& [name, role, serial, expires, revoked] : certificates) {
    rows.push_back({name, to_string(role), serial, expires, revoked ? "revoked" : ""});
  }
  print_table(rows);
}

}  // namespace

void run_certs_init(const CertsArguments& arguments) {
  const std::filesystem::path& folder = arguments.authority;
  Authority::create(folder, std::chrono::days(arguments.days));
  print_line(fmt::format("wrote {}, for everybody, and {}, to keep secret",
                         (folder / "ca.pem").string(), (folder / "ca.key").string()));
}

void run_certs_request(const CertsArguments& arguments) {
  const std::filesystem::path request = request_certificate(arguments.name, arguments.out);
  print_line(fmt::format("wrote {}, for the authority, and {}, to keep secret", request.string(),
                         (arguments.out / (arguments.name + ".key")).string()));
}

void run_certs_issue(const CertsArguments& arguments) {
  const TlsFiles files = Authority(arguments.authority)
                             .issue(arguments.name, arguments.role, arguments.out,
                                    arguments.request, std::chrono::days(arguments.days));
  print_line(fmt::format(
      "wrote {}, for the {} {}{}", files.cert.string(), to_string(arguments.role), arguments.name,
      files.key.empty() ? "" : ", and " + files.key.string() + ", to keep secret"));
}

void run_certs_revoke(const CertsArguments& arguments) {
  show(Authority(arguments.authority).revoke(arguments.name, arguments.serial));
  print_line(fmt::format("wrote {}; copy it to every machine that has the old one",
                         (arguments.authority / "crl.pem").string()));
}

void run_certs_list(const CertsArguments& arguments) {
  show(Authority(arguments.authority).list());
}

}  // namespace weft::cli
