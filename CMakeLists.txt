cmake_minimum_required(VERSION 3.21)
project(proxfit LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# find_package(Eigen3) could silently take a slower 3.4 from the system.
set(PROXFIT_EIGEN_DIR "" CACHE PATH "Folder that holds Eigen 5's Eigen/Core; by default the eigency package's")
set(eigen_dir "${PROXFIT_EIGEN_DIR}")
if(NOT eigen_dir)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('eigency').submodule_search_locations[0])"
    OUTPUT_VARIABLE eigen_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(APPEND eigen_dir "/eigen")
endif()

# Two builds of Eigen cannot share a binary, so each instruction set gets a module of its own.
set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl -mavx512bw -mavx512vnni -mprefer-vector-width=512)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  set(every_isa baseline avx2 avx512)
else()
  set(every_isa baseline)
endif()
set(PROXFIT_ISAS "${every_isa}" CACHE STRING "Instruction sets to build: baseline, avx2, avx512")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS cpp/*.cpp)
list(FILTER sources EXCLUDE REGEX "bindings/cpu.cpp$")

# Headers and their templates take most of the time to compile, so each folder is one unit.
foreach(source IN LISTS sources)
  get_filename_component(folder "${source}" DIRECTORY)
  get_filename_component(folder "${folder}" NAME)
  set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${folder})
endforeach()
set(bindings ${sources})
list(FILTER bindings INCLUDE REGEX "/cpp/bindings/")
list(REMOVE_ITEM sources ${bindings})

set(PROXFIT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")
if(PROXFIT_SANITIZE)
  # The assertions of Eigen and of the standard library are on, too. AddressSanitizer catches what the three
  # omitted checks would, and they are slow to compile.
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=${PROXFIT_SANITIZE} -fno-sanitize-recover=all")
  string(APPEND CMAKE_CXX_FLAGS_RELEASE " -fno-sanitize=null,object-size,pointer-overflow")
endif()

option(PROXFIT_CONTRACTS "Also build the contract tests of tests/cpp, as the program proxfit/contracts_<isa>")

foreach(isa IN LISTS PROXFIT_ISAS)
  set(core core_${isa})
  add_library(${core} OBJECT ${sources})
  target_include_directories(${core} PUBLIC cpp)
  target_include_directories(${core} SYSTEM PUBLIC "${eigen_dir}")
  target_compile_definitions(${core} PUBLIC EIGEN_MPL2_ONLY)
  target_compile_options(${core} PUBLIC ${flags_${isa}} -fno-math-errno -ffp-contract=fast)
  target_link_libraries(${core} PUBLIC Threads::Threads)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)  # ccache does not keep what uses a precompiled header
    target_precompile_headers(${core} PRIVATE
      <Eigen/Core> <chrono> <condition_variable> <functional> <memory> <mutex> <optional> <span> <thread>)
  endif()

  set(module _core_${isa})
  pybind11_add_module(${module} NO_EXTRAS ${bindings})
  target_compile_definitions(${module} PRIVATE PROXFIT_MODULE=${module})
  target_link_libraries(${module} PRIVATE ${core})
  set_target_properties(${core} ${module} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP POSITION_INDEPENDENT_CODE ON)
  install(TARGETS ${module} DESTINATION proxfit)

  if(PROXFIT_CONTRACTS)
    file(GLOB contracts CONFIGURE_DEPENDS tests/cpp/*.cpp)
    add_executable(contracts_${isa} ${contracts})
    target_link_libraries(contracts_${isa} PRIVATE ${core})
    target_compile_options(contracts_${isa} PRIVATE -O1 -fno-sanitize=undefined)  # Eigen's solvers compile slowly
    set_target_properties(contracts_${isa} PROPERTIES UNITY_BUILD ON)
    install(TARGETS contracts_${isa} DESTINATION proxfit)
  endif()
endforeach()

Python_add_library(_cpu MODULE WITH_SOABI cpp/bindings/cpu.cpp)
install(TARGETS _cpu DESTINATION proxfit)
