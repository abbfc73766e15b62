#include "actors/job/report/html.hpp"

#include <fmt/format.h>

#include <sstream>
#include <weft/version.hpp>

#include "actors/job/common/text.hpp"
#include "actors/job/report/style.hpp"

namespace weft::job {

std::string html(std::string_view text) {
  std::string out;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    out += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return out;
}

std::string lines_html(const std::string& text) {
  std::istringstream lines(text);
  std::string out;
  for (std::string line; std::getline(lines, line);) out += (out.empty() ? "" : "\n") + html(line);
  return out;
}

std::string name_html(std::string_view name) {
  return "<bdi>" + html(name) + "</bdi>";
}

std::string names_html(const std::vector<std::string>& names) {
  constexpr std::size_t most = 8;
  if (names.size() > most) return counted(std::ssize(names), "site");
  std::string out;
  for (std::size_t i = 0; i < names.size(); ++i) {
    out += (i == 0 ? "" : i + 1 == names.size() ? " and " : ", ") + name_html(names[i]);
  }
  return out;
}

std::string figures_table(const Rows& cells) {
  std::string out = R"(<div class="wide"><table class="figures">)";
  for (std::size_t row = 0; row < cells.size(); ++row) {
    out += "<tr>";
    for (std::size_t column = 0; column < cells[row].size(); ++column) {
      const std::string& cell = cells[row][column];
      out += row > 0 && column > 0
                 ? "<td>" + cell + "</td>"
                 : fmt::format(R"(<th scope="{}">{}</th>)", row == 0 ? "col" : "row", cell);
    }
    out += "</tr>\n";
  }
  return out + "</table></div>\n";
}

std::string section(std::string_view title, const std::string& body) {
  return body.empty() ? "" : fmt::format("<h2>{}</h2>\n{}\n", title, body);
}

std::string html_page(std::string_view title, const std::string& body) {
  return fmt::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0} - Weft</title>
<style>{1}</style>
<h1><bdi>{0}</bdi></h1>
{2}<p class="note">Made by Weft {3}.</p>
</html>
)",
                     html(title), report_style, body, version());
}

}  // namespace weft::job
