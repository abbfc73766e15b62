#pragma once

// The site, model and table that the tests of an owner's terms share.

#include <fmt/core.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <weft/weft.hpp>

namespace weft::test {

/// The site "north", which publishes "rows". Its terms are those of `dataset`.
inline SiteConfig north_with(PublishedDataset dataset,
                             const std::filesystem::path& state_dir = {}) {
  return {.name = "north", .datasets = {{"rows", std::move(dataset)}}, .state_dir = state_dir};
}

/// Made with the same weights every time.
struct Front : nn::Module {
  nn::Linear& first = (manual_seed(3), add<nn::Linear>("first", 4, 5));
  nn::Linear& second = add<nn::Linear>("second", 5, 3);

  Tensor forward(const Tensor& x) override { return second(tanh(first(x))); }
};

inline Plan front_plan() {
  Front front;
  return trace(front, {"x", {batch, 4}});
}

/// 20 people. One has a rare town and a bonus, and ward "b" has two.
inline std::string people() {
  std::string text = "age,town,bonus,ward,ill\n";
  for (int row = 0; row < 20; ++row) {
    text += fmt::format("{},{},{},{},{}\n", 30 + row, row == 7 ? "Zermatt" : "Bern",
                        row == 7 ? "4711" : "", row < 2 ? "b" : "a", row % 2 == 0 ? "yes" : "no");
  }
  return text;
}

/// The text that follows `before`, up to a quote or a space.
inline std::string word_after(const std::string& text, std::string_view before) {
  const std::size_t first = text.find(before);
  if (first == std::string::npos) return "no " + std::string(before) + " in " + text;
  const std::size_t start = first + before.size();
  return text.substr(start, text.find_first_of("\" ,}\n", start) - start);
}

}  // namespace weft::test
