// torch's header, but a TORCH_LIBRARY block runs when the workbench says so, and not as the library loads.
//
// Two kernels of one run may define the same namespace, as every variant of a sweep does. torch would end
// the process over that. Here the second is registered under another name.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include_next <torch/library.h>

#include <list>
#include <set>

namespace torch::detail {

struct __attribute__((visibility("hidden"))) DeferredLibraryInit {
  Library::Kind kind;
  void (*body)(Library&);
  const char* name;
  std::optional<c10::DispatchKey> key;
  const char* file;
  uint32_t line;

  DeferredLibraryInit(Library::Kind kind, void (*body)(Library&), const char* name,
                      std::optional<c10::DispatchKey> key, const char* file, uint32_t line)
      : kind(kind), body(body), name(name), key(key), file(file), line(line) {
#ifdef WORKBENCH_WITHOUT_GPU
    // The tensors are on the CPU, and are for the CUDA kernels.
    if (key == c10::DispatchKey::CPU || key == c10::DispatchKey::AutogradCPU) return;
    if (key == c10::DispatchKey::CUDA) this->key = c10::DispatchKey::CPU;
    if (key == c10::DispatchKey::AutogradCUDA) this->key = c10::DispatchKey::AutogradCPU;
#endif
    all().push_back(this);
  }

  static std::vector<const DeferredLibraryInit*>& all() {
    static std::vector<const DeferredLibraryInit*> blocks;
    return blocks;
  }
};

}  // namespace torch::detail

#define TorchLibraryInit DeferredLibraryInit

// Runs the blocks, with `suffix` after each namespace that they define. Returns a line for each operator in
// those, or else "!" and the error, with nothing left registered.
extern "C" __attribute__((used)) inline const char* workbench_register(const char* suffix) {
  using torch::detail::DeferredLibraryInit;
  static std::string answer;
  std::set<std::string> defined;
  for (const auto* block : DeferredLibraryInit::all()) {
    if (block->kind != torch::Library::IMPL) defined.insert(block->name + std::string(suffix));
  }
  auto libraries = std::make_unique<std::list<torch::Library>>();
  try {
    for (const auto* block : DeferredLibraryInit::all()) {
      const std::string renamed = block->name + std::string(suffix);
      const std::string name = defined.count(renamed) ? renamed : block->name;
      block->body(libraries->emplace_back(block->kind, name, block->key, block->file, block->line));
    }
  } catch (const c10::Error& error) {
    return (answer = "!" + error.msg()).c_str();
  } catch (const std::exception& error) {
    return (answer = std::string("!") + error.what()).c_str();
  }
  libraries.release();  // they stay for the life of the process
  answer.clear();
  for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames()) {
    if (defined.count(op.name.substr(0, op.name.find(':')))) answer += op.name + "\n";
  }
  return answer.c_str();
}
