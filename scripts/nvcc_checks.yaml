# More checks for the headers, which users compile with nvcc.
CustomChecks:
  - Name: empty-braces-for-duration
    Query: |
      match cxxConstructExpr(argumentCountIs(0), isListInitialization(), unless(cxxTemporaryObjectExpr()), hasParent(initListExpr()), hasDeclaration(cxxConstructorDecl(ofClass(hasName("::std::chrono::duration"))))).bind("braces")
    Diagnostic:
      - BindName: braces
        Message: nvcc drops these braces, so the later values go to the wrong members; write the zero out
        Level: Warning
