// How a gradient report reads and looks, the names and lines in it, and tied parameters.

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <vector>
#include <weft/weft.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using Texts = std::set<std::string>;

std::string here(int line) {
  return "report_test.cpp:" + std::to_string(line);
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream in(text);
  for (std::string line; std::getline(in, line);) lines.push_back(line);
  return lines;
}

/// What to_dot() has drawn. A box is known by the first line of its label.
struct Picture {
  Texts boxes;
  Texts red;
  Texts arrows;
  std::map<std::string, std::string> nodes;  ///< Of the boxes.
  std::size_t count = 0;

  explicit Picture(const BackwardReport& report, const ReportOptions& options = {}) {
    std::map<std::string, std::string> names;
    std::string node;
    for (const std::string& line : lines_of(to_dot(report, options))) {
      std::string from;
      std::string word;
      std::string to;
      std::istringstream(line) >> from >> word >> to;
      if (from == "subgraph") node = word.substr(9, word.size() - 10);
      if (word == "->")
        arrows.insert(names.at(from) + " > " + names.at(to.substr(0, to.find(';'))));
      if (!from.starts_with('v') || word == "->") continue;
      const std::size_t start = line.find('"') + 1;
      const std::string name = line.substr(start, line.find_first_of("\\\"", start) - start);
      boxes.insert(names[from] = name);
      nodes[name] = node;
      if (line.find("#c62828") != std::string::npos) red.insert(name);
      ++count;
    }
  }
};

/// A block as users write it, where the library's is one layer.
struct Block : nn::Module {
  nn::LayerNorm& norm1 = add<nn::LayerNorm>("norm1", Shape{4});
  nn::MultiheadAttention& attention = add<nn::MultiheadAttention>("attention", 4, 2);
  nn::LayerNorm& norm2 = add<nn::LayerNorm>("norm2", Shape{4});
  nn::Linear& up = add<nn::Linear>("up", 4, 8);
  nn::Linear& down = add<nn::Linear>("down", 8, 4);

  Tensor forward(const Tensor& x) override {
    const Tensor y = x + attention(norm1(x));
    return y + down(gelu(up(norm2(y))));
  }
};

struct Gpt : nn::Module {
  nn::Embedding& tokens = add<nn::Embedding>("tokens", 5, 4);
  Tensor positions = add_parameter("positions", zeros({3, 4}));
  nn::Sequential& blocks = add<nn::Sequential>("blocks");
  nn::LayerNorm& norm = add<nn::LayerNorm>("norm", Shape{4});
  nn::Linear& head = add<nn::Linear>("head", 4, 5);
  std::size_t cut_before;
  int cut_line = 0;

  Gpt(std::size_t layers, std::size_t cut, bool own_blocks) : cut_before(cut) {
    for (std::size_t i = 0; i < layers; ++i) {
      if (own_blocks) {
        blocks.then<Block>();
      } else {
        blocks.then<nn::TransformerEncoderLayer>(4, 2,
                                                 nn::TransformerOptions{.dim_feedforward = 8});
      }
    }
  }

  Tensor forward(const Tensor& ids) override {
    Tensor x = tokens(ids) + positions;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      if (i == cut_before) x = (cut_line = __LINE__, detach(x));
      x = blocks[i](x);
    }
    return head(norm(x));
  }

  Tensor loss() { return sum((*this)(reshape(arange(3), {1, 3}))); }
};

struct Tied : nn::Module {
  nn::Embedding& tokens = add<nn::Embedding>("tokens", 5, 4);
  Tensor head = add_parameter("head", tokens.weight);

  Tensor forward(const Tensor& x) override { return linear(tokens(x), head); }
};

struct Head : nn::Module {
  Tensor weight;

  explicit Head(const Tensor& tied) : weight(add_parameter("table", tied)) {}
  Tensor forward(const Tensor& x) override { return linear(x, weight); }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(text, FreshThread)

BOOST_AUTO_TEST_CASE(one_detach_in_a_gpt_takes_a_few_lines_and_a_box_for_each_module) {
  for (const bool own_blocks : {false, true}) {
    Gpt gpt(4, 2, own_blocks);
    const BackwardReport report = gpt.loss().backward();
    const std::vector<std::string> lines = lines_of(to_string(report));
    BOOST_TEST_MESSAGE(report << to_dot(report));
    BOOST_TEST_REQUIRE(lines.size() >= 4);
    BOOST_TEST(lines.size() <= 5);
    BOOST_TEST(lines[0] == "backward reached 28 of 54 parameters, over 1 node");
    BOOST_TEST(lines[1] ==
               "  detach on home, " + here(gpt.cut_line) +
                   ", cuts the path to the loss, so no gradient reaches 26 parameters:");
    BOOST_TEST(mentions(lines[2],
                        {"12 in blocks.0, 12 in blocks.1", "positions", "tokens.weight (home)"}));
    BOOST_TEST(mentions(lines.back(), {"Remove the detach"}));
    BOOST_TEST(mentions(warnings().back(),
                        {here(gpt.cut_line), "12 in blocks.1", "of Gpt@report_test.cpp:"}));

    const Picture picture(report);
    BOOST_TEST(picture.count == 10);
    BOOST_TEST((picture.red == Texts{"tokens", "positions", "blocks.0", "blocks.1", "detach"}));
    BOOST_TEST(
        (picture.arrows == Texts{"tokens > blocks.0", "positions > blocks.0", "blocks.0 > blocks.1",
                                 "blocks.1 > detach", "blocks.2 > blocks.3", "blocks.3 > norm",
                                 "norm > head", "head > sum"}));

    const std::string full = to_string(report, {.all_names = true});
    for (const MissingGradient& missing : report.missing)
      BOOST_TEST(mentions(full, {missing.name}));
    BOOST_TEST(Picture(report, {.all_names = true}).red.contains("blocks.1.norm2"));
  }
  BOOST_TEST(warnings().size() == 2);
}

BOOST_AUTO_TEST_CASE(a_deep_model_is_folded_into_ranges) {
  Gpt gpt(20, 12, false);
  const BackwardReport report = gpt.loss().backward();
  BOOST_TEST(mentions(to_string(report), {"144 in blocks.0 to blocks.11"}));
  const Picture picture(report);
  BOOST_TEST(picture.red.contains("blocks.0 to blocks.11"));
  BOOST_TEST(picture.arrows.contains("blocks.12 to blocks.19 > norm"));
}

BOOST_AUTO_TEST_CASE(a_saved_plan_is_folded_too) {
  const Scratch scratch;
  Gpt gpt(4, 2, false);
  trace(gpt, {"ids", {batch, 3}, DType::int64}).save(scratch / "gpt.plan");
  const BackwardReport report = Plan::load(scratch / "gpt.plan").gradient_report();
  BOOST_TEST_MESSAGE(report << to_dot(report));
  BOOST_TEST(mentions(to_string(report), {here(gpt.cut_line), "12 in blocks.0, 12 in blocks.1"}));
  const Picture picture(report);
  BOOST_TEST(picture.count <= 12);
  BOOST_TEST(picture.arrows.contains("blocks.1 > detach"));
}

BOOST_AUTO_TEST_CASE(a_whole_model_with_one_fault_is_one_finding) {
  for (const bool no_grad : {false, true}) {
    Gpt gpt(4, 4, true);
    const Tensor w = parameter("w", ones({1}));
    std::optional<NoGrad> scope;
    if (no_grad) scope.emplace();
    Tensor loss = gpt.loss();
    scope.reset();
    loss = no_grad ? sum(w * loss) : sum(w);
    const BackwardReport report = loss.backward();
    const std::string text = to_string(report);
    BOOST_TEST_MESSAGE(report << to_dot(report));
    BOOST_TEST(lines_of(text).size() <= 5, text);
    BOOST_TEST(mentions(
        text, {"54 parameters", "other lines", no_grad ? "ran under NoGrad" : "does not lead"}));
    BOOST_TEST(Picture(report).count <= 12);
  }
}

BOOST_AUTO_TEST_CASE(each_cause_says_what_is_wrong_and_what_to_change) {
  const auto text_of = [](Cause cause, const std::string& op) {
    BackwardReport report;
    report.missing.push_back({"w", "alice", cause, op, "bob", {"main.cpp", 7}});
    const std::string text = to_string(report);
    BOOST_TEST(mentions(text, {"main.cpp:7", "1 parameter", "w (alice)"}));
    BOOST_TEST(Picture(report).red.contains("w"));
    return text;
  };
  using enum Cause;
  BOOST_TEST(mentions(text_of(unused, ""), {"no op has used", "freeze it"}));
  BOOST_TEST(mentions(text_of(unused, "mul"), {"result of mul on bob", "Use that result"}));
  BOOST_TEST(
      mentions(text_of(unused, "step"), {"the step at", "leaves it as it is", "backward()"}));
  BOOST_TEST(mentions(text_of(not_differentiable, "sign"), {"sign on bob", "straight-through"}));
  BOOST_TEST(mentions(text_of(detached, "detach"), {"cuts the path", "Remove the detach"}));
  BOOST_TEST(mentions(text_of(detached, "mul"), {"ran under NoGrad", "outside NoGrad"}));
  BOOST_TEST(mentions(text_of(node_lost, "mul"), {"bob was lost", "without that node"}));
  BOOST_TEST(mentions(text_of(left_graph, "item()"), {"item() on bob", "Put the tensor itself"}));
  BOOST_TEST(mentions(text_of(left_graph, "grad()"), {"out of the graph", "weft::grad"}));
  BOOST_TEST(mentions(text_of(stale, "move"),
                      {"without a fault", "older value", "inside the training loop"}));
  BOOST_TEST(mentions(text_of(not_optimized, "mul"), {"no optimiser", "add<>()"}));
  BOOST_TEST(mentions(text_of(not_cleared, "step"), {"an earlier step", "zero_grad()"}));
  BOOST_TEST(mentions(text_of(all_zero, "mul"), {"zero everywhere", "mask"}));
  BOOST_TEST(mentions(text_of(not_finite, "mul"), {"NaN", "CheckFinite"}));
}

BOOST_AUTO_TEST_CASE(what_is_no_fault_shows_only_when_asked_for) {
  const Tensor w = parameter("w", ones({2}));
  const Tensor later = parameter("later", ones({2}));
  Tensor fixed = parameter("fixed", ones({2}));
  fixed.set_requires_grad(false);
  const Tensor other_loss = sum(later * later);
  const Tensor choice = argmax(w, 0);
  const BackwardReport report = sum(w * fixed).backward();
  BOOST_TEST(to_string(report) ==
             "backward reached 1 of 1 parameter, over 1 node; 1 more is frozen\n");
  BOOST_TEST(mentions(
      to_string(report, {.notes = true}),
      {"is frozen:\n    fixed (home)", "still alive:\n    later (home)", "did not reach argmax"}));
  BOOST_TEST(mentions(to_json(report), {R"("pending":[{"name":"later")"}));
  BOOST_TEST(!Picture(report).boxes.contains("argmax"));
  BOOST_TEST(Picture(report, {.notes = true}).boxes.contains("argmax"));
  BOOST_TEST(Picture(report, {.notes = true}).red.empty());
  BOOST_TEST(warnings().empty());
}

BOOST_AUTO_TEST_CASE(names_stay_text) {
  const std::string name = "a\"];\\N&lt;\n\x1b";
  const Source line{name, 1, name};
  BackwardReport report;
  report.parameters = {{std::string(100'000, '.'), name}};
  report.missing = {{name, name, Cause::not_differentiable, name, name, line, name}};
  report.frozen = report.pending = {{name, name}};
  report.functions = {{name, name, line, 1}};
  report.unreachable = {{name, name, Cause::unused, line, 1}};
  report.edges = {{0, 2}, {1, 3}};

  const std::string text = to_string(report, {.notes = true});
  const std::string dot = to_dot(report, {.notes = true});
  BOOST_TEST(lines_of(text).size() == 9);
  BOOST_TEST((text + dot + to_json(report)).find('\x1b') == std::string::npos);
  BOOST_TEST(mentions(dot, {R"(a\"];\\N&amp;lt;\\x0a\\x1b)"}));
  BOOST_TEST(dot.find("a\"]") == std::string::npos);
  BOOST_TEST(dot.size() < 4000);
}

BOOST_AUTO_TEST_CASE(outermost_modules_have_names_and_boxes_of_their_own) {
  const int line = __LINE__ + 1;
  nn::Linear first(2, 2);
  nn::Linear second(2, 2);
  std::vector<std::unique_ptr<nn::Linear>> twins;
  twins.reserve(2);
  for (int i = 0; i < 2; ++i) twins.push_back(std::make_unique<nn::Linear>(2, 2));
  const Tensor hidden = detach(first(ones({1, 2})));
  const BackwardReport report = sum((*twins[1])((*twins[0])(second(hidden)))).backward();

  const std::string title = "Linear@" + here(line);
  BOOST_TEST(names(report) == title + "/bias " + title + "/weight");
  BOOST_TEST(mentions(warnings().at(0), {title + "/weight (home)"}));
  Texts reached;
  for (const auto& parameter : report.parameters) reached.insert(parameter.name);
  BOOST_TEST(reached.size() == 6);
  BOOST_TEST(reached.contains("Linear@" + here(line + 1) + "/weight"));

  const Picture picture(report);
  BOOST_TEST(picture.boxes.size() == 6);
  BOOST_TEST(picture.arrows.size() == 4);
  BOOST_TEST((picture.red == Texts{title, "detach"}));
}

BOOST_AUTO_TEST_CASE(a_location_is_the_programs_also_for_a_layer_that_never_ran) {
  struct Net : nn::Module {
    int line = __LINE__ + 1;
    Net() { add<nn::TransformerEncoderLayer>("added", 4, 2); }
  } net;
  const int first = __LINE__ + 1;
  nn::LSTM plain(2, 2);
  nn::Sequential chain;
  chain.then<nn::BatchNorm>(2);
  const std::map<const nn::Module*, int> lines{
      {&net, net.line}, {&plain, first}, {&chain, first + 1}};
  for (const auto& [module, line] : lines) {
    const BackwardReport report =
        sum(parameter("w", ones({1}))).backward({.parameters = module->parameters()});
    BOOST_TEST(report.missing.size() == module->parameters().size());
    for (const MissingGradient& missing : report.missing) {
      BOOST_TEST(here(line) == missing.location.file + ":" + std::to_string(missing.location.line));
    }
  }
}

WEFT_NODES_TEST(the_picture_of_a_split_model_groups_its_modules_by_node) {
  struct Split : nn::Module {
    nn::Linear& front = add<nn::Linear>("front", 2, 2);
    nn::Linear& front_actor = add<nn::Linear>("gate", 2, 2);
    nn::Linear& back = add<nn::Linear>("back", 2, 1);

    Tensor forward(const Tensor& x) override {
      const Place there = back.weight.place();
      return back(relu(front(x)).to(there) * sign(front_actor(x).to(there)));
    }
  } net;
  const Node alice = nodes.start("alice");
  net.to(alice);
  net.back.to(nodes.start("bob"));
  const BackwardReport report = sum(net(ones({1, 2}).to(alice)).to(Place())).backward();
  BOOST_TEST_MESSAGE(report << to_dot(report));
  BOOST_TEST(mentions(to_string(report), {"sign on bob", "gate.bias, gate.weight (alice)"}));
  const Picture picture(report);
  BOOST_TEST((picture.arrows == Texts{"front > back", "gate > sign", "back > move, sum"}));
  const std::map<std::string, std::string> places{{"front", "alice"},
                                                  {"gate", "alice"},
                                                  {"sign", "bob"},
                                                  {"back", "bob"},
                                                  {"move, sum", "home"}};
  BOOST_TEST((picture.nodes == places));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(ties, FreshThread)

WEFT_NODES_TEST(a_tied_parameter_moves_counts_and_steps_once) {
  Tied net;
  const Tensor start = detach(net.head);
  const Tensor plain = parameter("plain", start);
  sum(linear(embedding(arange(3), plain), plain)).backward();

  const Node alice = nodes.start("alice");
  net.to(alice);
  BOOST_TEST(net.head.place().node() == "alice");
  BOOST_TEST(net.parameters().size() == 1);
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  const BackwardReport report = sum(net(arange(3).to(alice))).backward({.strict = true});
  BOOST_TEST_REQUIRE(report.parameters.size() == 1);
  BOOST_TEST(report.parameters[0].name == "tokens.weight");
  sgd.step();
  const NoGrad no_grad;
  BOOST_TEST(near(net.head, start - 0.1 * plain.grad().value(), 1e-5));
  BOOST_TEST(near(net.head, net.tokens.weight));
}

BOOST_AUTO_TEST_CASE(a_tie_is_saved_under_both_names_and_loads_from_either) {
  const Scratch scratch;
  const Tied source;
  save_weights(scratch / "tied.safetensors", source.state_dict());
  const Weights saved = load_weights(scratch / "tied.safetensors");
  BOOST_TEST(saved.size() == 2);
  for (const char* left_out : {"", "head", "tokens.weight"}) {
    Weights weights = saved;
    weights.erase(left_out);
    Tied net;
    net.load_state_dict(weights);
    BOOST_TEST(near(net.state_dict(), saved));
    BOOST_TEST(net.parameters().size() == 1);
  }
  Tied net;
  BOOST_TEST(fails([&] { net.load_state_dict({}); }, {"lack", "head"}));
  BOOST_TEST(fails([&] { net.tokens.load_state_dict({{"tokens.weight", saved.at("head")}}); },
                   {"lack \"weight\""}));
}

BOOST_AUTO_TEST_CASE(a_plan_holds_a_tie_once_and_trades_weights_with_its_module) {
  Tied net;
  const Plan plan = trace(net, {"ids", {batch}, DType::int64});
  BOOST_TEST(plan.weights().size() == 1);
  BOOST_TEST(plan.gradient_report().parameters.size() == 1);
  Tied other;
  BOOST_TEST(near(plan.with_weights(other.state_dict())(arange(3)), other(arange(3))));
  other.load_state_dict(plan.weights());
  BOOST_TEST(near(other.head, net.head));

  Weights untied = net.state_dict();
  untied["head"] = zeros({5, 4});
  BOOST_TEST(fails([&] { plan.with_weights(untied); }, {"\"head\"", "one tied weight"}));
}

BOOST_AUTO_TEST_CASE(a_tie_may_join_two_models) {
  nn::Embedding tokens(5, 4);
  Head head(tokens.weight);
  const Plan plan = trace(head, {"x", {batch, 4}});
  head.load_state_dict({{"table", ones({5, 4})}});
  BOOST_TEST(near(tokens.weight, ones({5, 4})));
  head.load_state_dict(plan.weights());
  BOOST_TEST(near(tokens.weight, plan.weights().at("weight")));

  Head copy(detach(tokens.weight));
  copy.load_state_dict({{"table", zeros({5, 4})}});
  BOOST_TEST(!near(tokens.weight, copy.weight));
}

BOOST_AUTO_TEST_SUITE_END()
